// Kernels, and the calls that make the driver take memory for itself. Each of those takes what the knob
// `own_bytes` says.
#include <thread>
#include <utility>

#include "../card_time.hpp"
#include "model.hpp"

namespace fake::cuda {
namespace {

// The handle is the number of bytes.
int make_own(Handle* made) {
  const auto bytes = static_cast<Bytes>(Locked()->knobs["own_bytes"]);
  const int error = take(current_device(), bytes);
  if (error == 0) *made = bytes;
  return error;
}

int destroy_own(Handle made) {
  give_back(current_device(), made);
  return 0;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): CUDA's names
// It takes as much of the card's time as the knob `kernel_us` says, and returns once it has begun.
FAKE_CUDA cuLaunchKernel() {
  const std::chrono::microseconds length(Locked()->knobs["kernel_us"]);
  if (length.count() == 0) return 0;
  if (current_device() < 0) return kInvalidContext;
  const size_t gpu = Locked()->cards.at(current_device()).gpu;
  const std::optional<Turn> turn = CardTime(gpu, true).take_turn(length);
  if (!turn) return kInvalidValue;
  Locked()->busy_until = turn->ends;
  std::this_thread::sleep_until(turn->begins);
  return 0;
}

FAKE_CUDA cuModuleLoadData(Handle* module, const void* /*image*/) { return make_own(module); }
FAKE_CUDA cuModuleUnload(Handle module) { return destroy_own(module); }
FAKE_CUDA cuGraphInstantiateWithFlags(Handle* executable, Handle /*graph*/, std::uint64_t /*flags*/) {
  return make_own(executable);
}
FAKE_CUDA cuGraphExecDestroy(Handle executable) { return destroy_own(executable); }

#ifndef FAKE_NVML_OLD
FAKE_CUDA cuGreenCtxCreate(Handle* context, Handle /*resources*/, int /*device*/, unsigned /*flags*/) {
  return make_own(context);
}
FAKE_CUDA cuGreenCtxDestroy(Handle context) { return destroy_own(context); }
#endif

// Any limit is taken for the size of the heap.
FAKE_CUDA cuCtxGetLimit(size_t* value, int /*limit*/) {
  *value = static_cast<size_t>(Locked()->knobs["heap_bytes"]);
  return 0;
}

FAKE_CUDA cuCtxSetLimit(int /*limit*/, size_t value) {
  const Locked process;
  if (const int error = take(current_device(), value)) return error;
  give_back(current_device(), std::exchange(process->knobs["heap_bytes"], value));
  return 0;
}
// NOLINTEND(readability-identifier-naming)

}  // namespace fake::cuda
