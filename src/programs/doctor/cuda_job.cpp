#include "programs/doctor/cuda_job.hpp"

#include <unistd.h>

#include <array>
#include <functional>

#include "os/clock.hpp"
#include "os/file.hpp"
#include "programs/doctor/allocations.hpp"
#include "programs/doctor/cuda_library.hpp"

namespace berth {
namespace {

// The card's UUID in hex digits, and a space.
Result<std::string> start_on_card(CudaLibrary& cuda) {
  std::array<unsigned char, 16> uuid{};
  return cuda.open("libcuda.so.1")
      .and_then([&] { return cuda.start(); })
      .and_then([&] {
        // Only the newer call tells a MIG instance from its card.
        return cuda.call(cuda.has("cuDeviceGetUuid_v2") ? "cuDeviceGetUuid_v2" : "cuDeviceGetUuid",
                         uuid.data(), 0);
      })
      .map([&] {
        std::string digits;
        for (const unsigned char byte : uuid) digits += formatted("{:02x}", byte);
        return digits + ' ';
      });
}

// Returns whether the doctor wants the next step.
bool take_step(std::string_view word, const std::function<Result<std::string>()>& step) {
  const Time began = monotonic_now();
  const auto text = step();
  write_all(STDOUT_FILENO, text ? formatted("{} {}{}\n", word, *text, (monotonic_now() - began).count())
                                : formatted("{} {}\n", kCudaFailed, text.error().message));
  char answer = 0;
  return text && read(STDIN_FILENO, &answer, 1) == 1;
}

}  // namespace

int run_cuda_job() {
  CudaLibrary cuda;
  std::uint64_t memory = 0;
  const auto no_text = [] { return std::string(); };
  const auto allocate = [&] {
    return cuda.call("cuMemAlloc_v2", &memory, size_t{kCudaJobBytes})
        .and_then([&] { return check_memory_works(cuda, memory, kCudaJobBytes); })
        .map(no_text);
  };
  const bool has_finished =
      take_step(kCudaStarted, [&] { return start_on_card(cuda); }) && take_step(kCudaAllocated, allocate) &&
      take_step(kCudaFreed, [&] { return cuda.call("cuMemFree_v2", memory).map(no_text); });
  return has_finished ? 0 : 1;
}

}  // namespace berth
