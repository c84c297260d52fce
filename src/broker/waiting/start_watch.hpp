#pragma once

#include "broker/leases/lease_table.hpp"

namespace berth {

/// Ends the hold of each job that starts alone, once its use has settled or its time is up. A job with a
/// ready command is not judged by its use; its keeper says when it is ready. True if it ended any.
[[nodiscard]] bool check_starts(LeaseTable& leases, Duration settle_time, Time now);

}  // namespace berth
