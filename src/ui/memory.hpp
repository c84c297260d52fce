#pragma once

#include "protocol/status.hpp"

namespace berth {

/// A device's memory by kind. No byte is of two kinds.
struct Memory {
  /// By leases.
  Bytes used = 0;
  /// Charged to leases, and not used.
  Bytes unused = 0;
  Bytes foreign = 0;

  [[nodiscard]] Bytes taken() const { return used + unused + foreign; }
  bool operator==(const Memory&) const = default;
};

/// Empty while the device gives no reading.
[[nodiscard]] std::optional<Memory> memory_of(const DeviceStatus& device);

/// One lease's part of a device's memory.
struct Slice {
  /// Zero for what the status cannot pin on one lease.
  LeaseId lease = 0;
  Bytes used = 0;
  Bytes unused = 0;

  bool operator==(const Slice&) const = default;
};

/// In the order of the leases. They add up to the device's own figures, exactly.
[[nodiscard]] std::vector<Slice> slices_of(const DeviceStatus& device,
                                           const std::vector<LeaseStatus>& leases);

}  // namespace berth
