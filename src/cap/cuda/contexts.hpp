#pragma once

#include "cap/cuda/devices.hpp"

namespace berth::cap {

/// This process's contexts, and the overhead that it is charged for them on each device. The overhead is all
/// that the driver holds for the process beside its allocations: the contexts, their kernels and their
/// stacks. The caller holds `mutex` for each call but device_of().
class Contexts {
 public:
  explicit Contexts(Devices& devices) : devices_(devices) {}

  /// `estimate` has been confirmed already.
  void add(Handle context, Device device, Bytes estimate, bool is_primary);
  void remove(Handle context);
  /// Zero if it is not active.
  [[nodiscard]] Handle primary_of(Device device) const { return overheads_[device].primary; }
  /// -1 for a context that the cap did not see being made.
  [[nodiscard]] Device device_of(Handle context);

  /// Whether the device's overhead has not been measured for a second. It needs no lock.
  [[nodiscard]] bool is_due(Device device) const { return coarse_now_ms() >= overheads_[device].due_ms; }
  void postpone(Device device);
  /// `used` is NVML's figure for the process.
  void note_measurement(Device device, Bytes used);

  /// It is held while a context is made or destroyed, so that two threads that retain one charge it once.
  Mutex mutex;

 private:
  struct Overhead {
    Handle primary = 0;
    size_t contexts = 0;
    Bytes charged = 0;
    /// What the contexts took before anything was allocated. Allocations are estimated, and NVML may leave
    /// managed memory out, so a later measurement that is lower does not show a smaller context.
    Bytes least = 0;
    std::atomic<std::int64_t> due_ms = 0;
  };

  Devices& devices_;
  std::array<Overhead, kMaxCudaDevices> overheads_;
  Mutex list_mutex_;
  Map<Handle, Device> list_;
};

}  // namespace berth::cap
