// A job that goes through steps, and fails if it is refused memory.
//
// Usage: bench_cuda_job 'SECONDS:PERCENT:MIB SECONDS:PERCENT:MIB...'
//
// With the card to itself, a step takes SECONDS and keeps the card busy for PERCENT of them. Then it
// allocates MIB. Until it first works on the card, the job loads data into host memory.

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

// NOLINTBEGIN(readability-identifier-naming): CUDA's names
extern "C" {
int cuInit(unsigned);
int cuDevicePrimaryCtxRetain(void**, int);
int cuCtxSetCurrent(void*);
int cuMemAlloc_v2(std::uint64_t*, size_t);
int fakeCudaSet(const char*, std::int64_t);
int cuLaunchKernel();
int cuCtxSynchronize();
}
// NOLINTEND(readability-identifier-naming)

namespace {

constexpr std::chrono::microseconds kBatch = std::chrono::milliseconds(50);

bool run_batch(unsigned percent) {
  const std::chrono::microseconds on_card = kBatch * percent / 100;
  if (fakeCudaSet("kernel_us", on_card.count()) != 0 || cuLaunchKernel() != 0) return false;
  // A job that keeps the card fully busy launches its next kernel while the last still runs.
  if (percent == 100) return true;
  if (cuCtxSynchronize() != 0) return false;
  std::this_thread::sleep_for(kBatch - on_card);
  return true;
}

}  // namespace

int main(int count, char** words) {
  // A framework takes its memory in pieces, so a refusal does not show all that the job will need.
  constexpr size_t kPieceMib = 512;
  constexpr size_t kDataPerBatch = 300'000;
  void* context = nullptr;
  if (count != 2 || cuInit(0) != 0 || cuDevicePrimaryCtxRetain(&context, 0) != 0 ||
      cuCtxSetCurrent(context) != 0)
    return 1;
  std::istringstream steps(words[1]);
  std::vector<std::string> data;
  bool has_worked = false;
  double seconds = 0;
  unsigned percent = 0;
  char colon = 0;
  for (size_t mib = 0; steps >> seconds >> colon >> percent >> colon >> mib;) {
    has_worked = has_worked || percent > 0;
    for (std::chrono::duration<double> left(seconds); left > kBatch / 2; left -= kBatch) {
      if (!has_worked) data.emplace_back(kDataPerBatch, 'x');
      if (!run_batch(percent)) return 1;
    }
    for (std::uint64_t address = 0; mib > 0; mib -= std::min(mib, kPieceMib)) {
      if (cuMemAlloc_v2(&address, std::min(mib, kPieceMib) << 20U) != 0) return 1;
    }
  }
  return cuCtxSynchronize();
}
