#pragma once

#include "broker/leases/holding.hpp"

namespace berth {

struct Core;

/// Has the peaks and credits of the leases stored when they change, and marks those that went unmeasured.
/// Call it once in each sample interval.
void store_findings(Core& core);

/// For a lease that has just been taken back from the store.
void restore_findings(Holding& holding, Scheduler& scheduler, Time now);

}  // namespace berth
