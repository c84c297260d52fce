#pragma once

#include <optional>

#include "cap/cuda/devices.hpp"

namespace berth::cap {

/// Asks NVML how much of a device this process uses.
class ProcessMeter {
 public:
  /// It loads a library, so none of the cap's locks may be held.
  void load();
  /// Empty where NVML does not say, as in a container with its own pids, on WSL2 and on unified memory.
  [[nodiscard]] std::optional<Bytes> read(Device device, const Uuid& uuid);

 private:
  std::atomic<bool> was_tried_ = false;
  void* find_device_ = nullptr;
  std::atomic<void*> list_processes_ = nullptr;
  /// NVML's handles, by CUDA's numbers. Finding one can wake other GPUs, so it is done once.
  std::array<std::atomic<void*>, kMaxCudaDevices> handles_{};
};

}  // namespace berth::cap
