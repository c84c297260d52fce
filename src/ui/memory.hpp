#pragma once

#include "protocol/device_point.hpp"

namespace berth {

/// One lease's part of a device's memory.
struct Slice {
  /// Zero for what the status cannot pin on one lease.
  LeaseId lease = 0;
  Bytes used = 0;
  Bytes unused = 0;

  bool operator==(const Slice&) const = default;
};

/// In the order of the leases. They add up to the device's own figures, exactly. On a device that gives no
/// reading, each lease is as it was last seen.
[[nodiscard]] std::vector<Slice> slices_of(const DeviceStatus& device,
                                           const std::vector<LeaseStatus>& leases);

}  // namespace berth
