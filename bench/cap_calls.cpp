// Times calls of the CUDA driver in several processes at once. Each prints its own CPU time in nanoseconds
// for an allocation and its free, the same from a pool, and a kernel launch.
//
// Usage: bench_cap_calls PROCESSES
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstdio>
#include <ctime>
#include <string>

// NOLINTBEGIN(readability-identifier-naming): CUDA's names
extern "C" {
int cuInit(unsigned);
int cuDevicePrimaryCtxRetain(void**, int);
int cuCtxSetCurrent(void*);
int cuMemAlloc_v2(std::uint64_t*, size_t);
int cuMemFree_v2(std::uint64_t);
int cuMemAllocAsync(std::uint64_t*, size_t, void*);
int cuMemFreeAsync(std::uint64_t, void*);
int cuLaunchKernel();
}
// NOLINTEND(readability-identifier-naming)

namespace {

double cpu_ns() {
  timespec now{};
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) * 1e9 + static_cast<double>(now.tv_nsec);
}

template <typename Call>
double time_of(int rounds, const Call& call) {
  const double began = cpu_ns();
  for (int round = 0; round < rounds; ++round) {
    if (call() != 0) _exit(1);
  }
  return (cpu_ns() - began) / rounds;
}

void measure() {
  constexpr size_t kBytes = 4U << 20U;
  void* context = nullptr;
  std::uint64_t address = 0;
  if (cuInit(0) != 0 || cuDevicePrimaryCtxRetain(&context, 0) != 0 || cuCtxSetCurrent(context) != 0) _exit(1);
  const double plain =
      time_of(200'000, [&] { return cuMemAlloc_v2(&address, kBytes) != 0 ? 1 : cuMemFree_v2(address); });
  const double pooled = time_of(50'000, [&] {
    return cuMemAllocAsync(&address, kBytes, nullptr) != 0 ? 1 : cuMemFreeAsync(address, nullptr);
  });
  std::printf("%.1f %.1f %.2f\n", plain, pooled, time_of(5'000'000, [] { return cuLaunchKernel(); }));
}

}  // namespace

int main(int count, char** words) {
  if (count != 2) return 2;
  for (int left = std::stoi(words[1]); left > 0; --left) {
    if (fork() != 0) continue;
    measure();
    return 0;
  }
  int failures = 0;
  for (int status = 0; wait(&status) > 0;) failures += status == 0 ? 0 : 1;
  return failures == 0 ? 0 : 1;
}
