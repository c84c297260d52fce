#pragma once

#include "broker/leases/lease_table.hpp"

namespace berth {

struct Core;

/// Call this when a job is granted its lease.
void note_foreign_at_start(Holding& holding, const DeviceTable& devices);

/// Call this after each reading. If a job on the device could not now get all of its lease, it notes in that
/// job's Holding who has the memory instead.
void note_who_took_memory(Core& core, DeviceSlot slot);

/// What was last noted, if that was recently enough to explain a failure now.
[[nodiscard]] std::string who_took_memory(const Holding& holding, Duration sample_interval, Time now);

}  // namespace berth
