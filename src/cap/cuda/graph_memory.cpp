#include "cap/cuda/graph_memory.hpp"

#include <mutex>

#include "cap/cuda/sizes.hpp"

namespace berth::cap {

Bytes GraphMemory::expect_node(Device device, Bytes bytes) {
  const std::lock_guard lock(mutex_);
  has_any_ = true;
  return less(block_bytes(bytes), charged_[device]);
}

void GraphMemory::refresh() {
  constexpr int kReservedForGraphs = 2;
  if (!has_any_) return;
  const std::lock_guard lock(mutex_);
  const OutsideCapture outside_capture;
  for (auto& [device, charged] : charged_) {
    Bytes reserved = 0;
    if (call("cuDeviceGetGraphMemAttribute", device, kReservedForGraphs, &reserved) == kSuccess)
      devices_.account(device)->correct(charged, reserved);
  }
}

}  // namespace berth::cap
