#pragma once

#include "broker/leases/holding.hpp"

namespace berth {

struct Core;

/// The one way in which the broker ends a lease that is in use. It stores the cause, and tells the job, which
/// has `grace` to go. A lease that has no job goes at once. Only a cancel can replace an earlier ending, and
/// only a preemption, since that would queue the job again.
void end_lease(Core& core, Holding& holding, Cause cause, std::string why, Duration grace);
/// Ends a job that is to be queued again. `for_whom` follows "is preempted", as in "for train.py (L7)".
void preempt(Core& core, Holding& holding, Cause cause, std::string_view for_whom);
/// Sends the lease's ending, if it has one, to whoever can signal its job now.
void tell_of_ending(Core& core, const Holding& holding);
/// Finds someone to signal the preempted jobs that have nobody, and gives up on jobs that have outlived their
/// grace by far.
void follow_endings(Core& core);

/// The lease's holder is done. Its memory is freed now, or once its parts have been released.
void release(Core& core, Holding& holding);

}  // namespace berth
