#pragma once

#include <map>
#include <vector>

#include "devices/finder.hpp"
#include "scheduler/request.hpp"

namespace berth {

struct Core;

/// When each device has been read, and what the next readings are wanted for.
struct Readings {
  struct Looks {
    Time last_began = kLongAgo;
    /// When the last one that has ended began.
    Time last_ended_began = kLongAgo;
    bool failed = false;
    /// When the last reading began that was asked for the device's load, and whether the latest was.
    Time load_asked = kLongAgo;
    bool wants_load = false;
    /// What the driver last asked for. Only a change is reported, so that a resume stands.
    std::optional<std::string> recovery_asked;
  };

  std::map<DeviceSlot, Looks> looks;
  /// The device table is current, so requests can be matched to devices. The shell sets this and the next.
  bool is_ready = false;
  /// The driver has reported any fault from while nobody listened.
  bool has_heard_all = true;
  /// Someone holds, waits or watches. With nobody, no device is read.
  bool is_anyone_interested = false;
  Time next_tick = kNever;
  /// After the broker has been stopped, its fault events have until then to come.
  Time pause_settles = kLongAgo;
  Time look_again = kNever;
  /// Every device is read again after this.
  Time refresh_asked = kLongAgo;
  /// The device whose processes' loads the gate needs.
  std::optional<DeviceSlot> loads_of;
  /// For a short while after someone has looked at the status, the readings include every load.
  Time onlooker_seen = kLongAgo;
  /// The first reading of each device after this has the load of each process on it.
  Time all_loads_asked = kLongAgo;
  /// The first reading of each device after this asks the driver for its health.
  Time health_asked = kLongAgo;
  /// A card whose first reading after this fails is fenced, since its fault event may have been lost.
  Time wait_last_failed = kLongAgo;
  /// Set until every device has been read since.
  std::optional<Time> wait_began_to_fail;
};

/// Returns the slot of each found device, in order.
std::vector<DeviceSlot> on_discovery(Core& core, const Discovery& found);
void on_snapshot(Core& core, DeviceSlot slot, const Result<Snapshot>& snapshot);
/// Asks the shell for the readings that are due. On a tick that is all of them.
void begin_readings(Core& core, bool is_tick);

void on_driver_fault(Core& core, const Fault& fault);
void on_wait_failure(Core& core, const Error& error, bool is_first);
/// Every GPU that can be read has had a look at its load since `time`.
[[nodiscard]] bool has_seen_loads_since(const Core& core, Time time);
/// Every device has answered, or failed, a reading that began at or after `time`.
[[nodiscard]] bool has_looked_since(const Core& core, Time time, std::optional<DeviceSlot> only = {});

}  // namespace berth
