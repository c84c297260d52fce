#pragma once

#include "cap/cuda/devices.hpp"

namespace berth::cap {

/// Memory that graphs allocate. The driver takes it only when a graph is uploaded or launched, and nothing
/// says beforehand how much that will be. So each node must fit when it is added, and the rest is read
/// afterwards.
class GraphMemory {
 public:
  explicit GraphMemory(Devices& devices) : devices_(devices) {}

  /// Returns how much more the device's graphs would have to reserve for a node of this size alone.
  [[nodiscard]] Bytes expect_node(Device device, Bytes bytes);
  /// Charges what the driver has reserved for graphs now.
  void refresh();

 private:
  Devices& devices_;
  std::atomic<bool> has_any_ = false;
  Mutex mutex_;
  Map<Device, Bytes> charged_;
};

}  // namespace berth::cap
