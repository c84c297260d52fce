// A job that pauses and allocates in turn, and fails if it is refused memory.
//
// Usage: bench_cuda_job 'SECONDS:MIB SECONDS:MIB...'
#include <algorithm>
#include <chrono>
#include <cstdint>
#include <sstream>
#include <thread>

// NOLINTBEGIN(readability-identifier-naming): CUDA's names
extern "C" {
int cuInit(unsigned);
int cuDevicePrimaryCtxRetain(void**, int);
int cuCtxSetCurrent(void*);
int cuMemAlloc_v2(std::uint64_t*, size_t);
}
// NOLINTEND(readability-identifier-naming)

int main(int count, char** words) {
  // A framework takes its memory in pieces, so a refusal does not show all that the job will need.
  constexpr size_t kPieceMib = 512;
  void* context = nullptr;
  if (count != 2 || cuInit(0) != 0 || cuDevicePrimaryCtxRetain(&context, 0) != 0 ||
      cuCtxSetCurrent(context) != 0)
    return 1;
  std::istringstream steps(words[1]);
  double seconds = 0;
  char colon = 0;
  for (size_t mib = 0; steps >> seconds >> colon >> mib;) {
    std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
    for (std::uint64_t address = 0; mib > 0; mib -= std::min(mib, kPieceMib)) {
      if (cuMemAlloc_v2(&address, std::min(mib, kPieceMib) << 20U) != 0) return 1;
    }
  }
  return 0;
}
