// A query engine that shares two devices among its own queries, with no broker and no GPU library.
//
// It builds a table that stays resident, runs queries on several threads, and loses a device on the way. Host
// memory stands in for the GPU's: a real engine gives GrantResource an upstream that allocates on
// grant.device_id().
#include <atomic>
#include <berth/controller.hpp>
#include <berth/memory_resource.hpp>
#include <iostream>
#include <numeric>
#include <thread>

namespace {

constexpr std::uint64_t kMiB = 1U << 20U;
constexpr std::uint64_t kRows = 100'000;
constexpr int kWorkers = 6;
constexpr int kQueriesEach = 20;

using Column = std::pmr::vector<std::uint64_t>;

// SELECT sum(value * factor) FROM table
berth::Result<std::uint64_t> run_query(berth::Controller& controller, const Column& table,
                                       std::uint64_t factor) {
  auto grant = controller.admit({.bytes = table.size() * sizeof(std::uint64_t)});
  if (!grant) return tl::unexpected(grant.error());
  // The query cannot allocate more than it was admitted for. Its grant ends with `memory`.
  berth::GrantResource memory(std::move(*grant));
  Column scratch(table, &memory);
  for (std::uint64_t& value : scratch) value *= factor;
  return std::accumulate(scratch.begin(), scratch.end(), std::uint64_t{0});
}

int count_right_answers(berth::Controller& controller, const Column& table) {
  std::atomic<int> right = 0;
  const auto work = [&] {
    for (std::uint64_t factor = 1; factor <= kQueriesEach; ++factor) {
      const auto sum = run_query(controller, table, factor);
      if (!sum) std::cerr << sum.error().message << '\n';
      if (sum && *sum == factor * kRows * (kRows + 1) / 2) ++right;
    }
  };
  std::vector<std::thread> workers(kWorkers);
  for (std::thread& worker : workers) worker = std::thread(work);
  for (std::thread& worker : workers) worker.join();
  return right;
}

berth::Result<int> run_engine() {
  auto controller =
      berth::Controller::make({.devices = {{.id = "gpu0", .capacity_bytes = 4 * kMiB, .slots = 2},
                                           {.id = "gpu1", .capacity_bytes = 2 * kMiB, .slots = 2}}});
  if (!controller) return tl::unexpected(controller.error());

  // Loading may take a whole device. Freezing keeps only the table's bytes, and frees the slot.
  auto load = controller->admit({.bytes = 4 * kMiB});
  if (!load) return tl::unexpected(load.error());
  berth::GrantResource resident(std::move(*load));
  Column table(kRows, &resident);
  std::iota(table.begin(), table.end(), 1);
  if (auto frozen = resident.freeze(); !frozen) return tl::unexpected(frozen.error());

  int right = count_right_answers(*controller, table);
  if (auto closed = controller->close_device("gpu1", "a kernel that did not stop"); !closed)
    return tl::unexpected(closed.error());
  right += count_right_answers(*controller, table);

  controller->close();
  const auto drained = controller->drain(std::chrono::steady_clock::now() + std::chrono::seconds(30));
  for (const berth::DeviceUse& device : controller->snapshot().devices) {
    std::cout << device.id << " is " << to_string(device.health.state()) << ", with " << device.frozen_bytes
              << " bytes resident\n";
  }
  return drained.map([&] { return right; });
}

}  // namespace

int main() {  // NOLINT(bugprone-exception-escape)
  const auto right = run_engine();
  if (!right) {
    std::cerr << right.error().message << '\n';
    return 1;
  }
  std::cout << *right << " queries gave the right answer\n";
  return *right == 2 * kWorkers * kQueriesEach ? 0 : 1;
}
