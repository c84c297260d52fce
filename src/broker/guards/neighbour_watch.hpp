#pragma once

#include "broker/leases/holding.hpp"
#include "devices/reader.hpp"

namespace berth {

struct Core;

// These functions report the compute processes that take a device without a lease, and note which leases
// have had company.

/// A short job may come and go between two readings, so this is called for each lease that ends too.
void note_company_of(Core& core, const Holding& holding);
/// Whether it, or a lease that it is a part of, has shared a device so far.
[[nodiscard]] bool has_shared(Core& core, const Holding& holding);
/// For a job with --exclusive that is about to start: a line for each program outside berth on its devices.
[[nodiscard]] std::vector<std::string> warn_of_outsiders(Core& core, LeaseId lease);
/// Only its load shows whether a graphics client disturbs a job with --exclusive.
[[nodiscard]] bool needs_load_of_graphics(const Core& core, DeviceSlot slot);
void watch_neighbours(Core& core, DeviceSlot slot, const Snapshot& snapshot);

}  // namespace berth
