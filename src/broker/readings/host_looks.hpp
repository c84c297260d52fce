#pragma once

#include "base/units.hpp"
#include "devices/reader.hpp"
#include "scheduler/appetites.hpp"

namespace berth {

struct Core;

/// When the jobs' cores and host memory have been looked at.
struct HostLooks {
  bool is_under_way = false;
  Time last_began = kLongAgo;
  /// The next look does not begin before this, so that a host with many processes is not kept busy.
  Time rested = kLongAgo;
};

/// Asks the shell for a look at the host, if one is due.
void begin_host_look(Core& core);
/// `reading` is empty if the look failed. `cost` is the processor time that it took.
void on_host_look(Core& core, const std::optional<HostReading>& reading, Duration cost);

/// How often the device's load is wanted for the jobs' records and for packing, or kForever.
[[nodiscard]] Duration load_interval_for_jobs(const Core& core);
/// After note_loads(): hands the leases' loads on the device to the scheduler.
void pass_loads_on(Core& core, DeviceSlot slot);

}  // namespace berth
