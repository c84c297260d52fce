#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "berth/export.hpp"

namespace berth {

/// Something that a driver reported.
struct Fault {
  enum class Kind : std::uint8_t {
    /// An NVIDIA Xid error, numbered by `xid`.
    xid,
    /// An ECC error that could not be corrected.
    double_bit_ecc,
    /// An allocation failed.
    out_of_memory,
    /// Anything else that leaves a device in doubt; `detail` says what.
    other,
  };

  Kind kind = Kind::other;
  std::uint64_t xid = 0;
  /// The ids of the devices that it touches. Empty if its extent is unknown.
  std::vector<std::string> devices;
  std::string detail;
};

/// False for running out of memory, and for an Xid after which NVIDIA asks for no reset or reboot.
[[nodiscard]] BERTH_API bool harms_device(const Fault& fault) noexcept;
/// "Xid 79 (it has fallen off the bus)"
[[nodiscard]] BERTH_API std::string describe(const Fault& fault);

enum class DeviceState : std::uint8_t {
  open,
  /// Closed on purpose. Requests wait for it.
  drained,
  /// Closed by a fault. Requests do not wait for it.
  fenced,
  /// It gives no good reading. Requests wait for it.
  unreachable,
};
[[nodiscard]] BERTH_API std::string_view to_string(DeviceState state) noexcept;

/// Whether one device may take new work. Nothing here ever touches work that is running.
struct BERTH_API DeviceHealth {
  /// The first fault that fenced it.
  std::optional<std::string> fence;
  bool drained = false;

  /// Fences the device with that id if the fault is harmful and touches it, or is of unknown extent. True if
  /// that is news.
  bool report(const Fault& fault, std::string_view device_id);
  /// Lifts both a fence and a drain.
  void resume() { *this = {}; }
  [[nodiscard]] DeviceState state() const noexcept {
    return fence ? DeviceState::fenced : (drained ? DeviceState::drained : DeviceState::open);
  }
  bool operator==(const DeviceHealth&) const = default;
};

}  // namespace berth
