#pragma once

#include "protocol/status.hpp"

namespace berth {

// A device at one moment, as the broker's record and the views' timelines both keep it.

/// A device's memory by kind. No byte is of two kinds.
struct Memory {
  /// By leases.
  Bytes used = 0;
  /// Charged to leases, and not used.
  Bytes unused = 0;
  Bytes foreign = 0;

  [[nodiscard]] Bytes taken() const { return used + unused + foreign; }
  /// A step of a timeline keeps its fullest moment, since a long step must not hide a peak.
  [[nodiscard]] bool is_as_full_as(const Memory& other) const {
    return std::pair(used + foreign, unused) >= std::pair(other.used + other.foreign, other.unused);
  }
  bool operator==(const Memory&) const = default;
};

/// Empty while the device gives no reading.
[[nodiscard]] std::optional<Memory> memory_of(const DeviceStatus& device);

/// Bits. The record stores them, and the page's script has the same numbers.
struct DeviceMark {
  enum : std::uint8_t {
    gate_closed = 1,
    fenced = 2,
    drained = 4,
    unreachable = 8,
    fault = 16,
    no_broker = 32
  };
};
[[nodiscard]] unsigned marks_of(const DeviceStatus& device, const GateReport& gate);

}  // namespace berth
