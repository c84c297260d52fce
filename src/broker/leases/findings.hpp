#pragma once

#include "broker/leases/lease_table.hpp"

namespace berth {

/// Has the peaks and credits of the leases stored when they change, and marks those that went unmeasured.
/// Call it once in each sample interval.
void store_findings(LeaseTable& leases, Duration sample_interval, Time now);

/// For a lease that has just been taken back from the store.
void restore_findings(Holding& holding, Scheduler& scheduler, Time now);

}  // namespace berth
