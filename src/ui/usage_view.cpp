#include "ui/usage_view.hpp"

#include <array>

#include "base/text.hpp"
#include "os/clock.hpp"
#include "os/local_time.hpp"
#include "ui/status_view.hpp"

namespace berth {
namespace {

std::string gigabyte_hours(double byte_seconds) {
  const double figure = byte_seconds / static_cast<double>(kGiB) / 3600;
  return formatted("{:.{}f}", figure, figure < 1 ? 3 : figure < 100 ? 1 : 0);
}

}  // namespace

void name_the_keys(std::vector<UsageRow>& rows, UsageKey by) {
  for (UsageRow& row : rows) {
    if (row.uid) row.key = user_name(*row.uid);
    if (by != UsageKey::day) continue;
    const std::string start = local_time(to_integer<std::int64_t>(row.key).value_or(0));
    row.key = start.substr(0, start.find(' '));
  }
}

std::optional<double> unused_part(const UsageRow& row) {
  const double measured = row.reserved_byte_seconds - row.unmeasured_byte_seconds;
  // The sums are rounded, so their difference may be a trace above zero.
  if (measured <= row.reserved_byte_seconds * 1e-9) return std::nullopt;
  return std::max(1 - row.used_byte_seconds / measured, 0.0);
}

std::vector<std::string> usage_cells(const UsageRow& row) {
  const auto unused = unused_part(row);
  const std::chrono::duration<double> mean_wait(row.jobs == 0 ? 0
                                                              : row.wait_s / static_cast<double>(row.jobs));
  return {printable(row.key),
          std::to_string(row.jobs),
          std::to_string(row.failed),
          whole_seconds(duration_cast<Duration>(mean_wait)),
          gigabyte_hours(row.reserved_byte_seconds),
          unused ? gigabyte_hours(row.used_byte_seconds) : "?",
          unused ? formatted("{:.0f}%", 100 * *unused) : "?"};
}

Table usage_table(const std::vector<UsageRow>& rows, UsageKey by) {
  constexpr std::array<std::string_view, 5> kKeyHeadings{"USER", "NAME", "DEVICE", "DAY", "GROUP"};
  constexpr double kWasteful = 0.5;
  Table table({kKeyHeadings.at(static_cast<size_t>(by)), ">JOBS", ">FAILED", ">MEAN WAIT", ">RESERVED G-h",
               ">USED G-h", ">UNUSED"});
  for (const UsageRow& row : rows) {
    std::vector<Table::Cell> cells;
    for (std::string& text : usage_cells(row)) cells.push_back({std::move(text)});
    if (unused_part(row) > kWasteful) cells.back().color = Color::yellow;
    table.add_row(std::move(cells));
  }
  return table;
}

GetUsageSums last_week() { return {.since_ms = wall_clock_ms(monotonic_now() - std::chrono::days(7))}; }

std::string caps_and_preemptions(const Status& status) {
  return formatted(
      "Capped now: {}. Preemptible now: {}. Since the broker started, allocations refused: {}, preemptions: "
      "{}.",
      std::ranges::count(status.leases, CapState::on, &LeaseStatus::cap),
      std::ranges::count(status.leases, true, &LeaseStatus::preemptible), status.counters.cap_refusals,
      status.counters.preemptions);
}

}  // namespace berth
