#pragma once

#include "broker/leases/holding.hpp"

namespace berth {

/// What the history says of a lease that ends now. It is empty for those that the history leaves out: parts
/// of other leases, and a library's leases of under a second. `epoch` is the start of 1970.
[[nodiscard]] std::optional<EndedLease> as_ended(const Holding& holding, Time now, Time epoch);

[[nodiscard]] inline double seconds_held(const EndedLease& lease) {
  return static_cast<double>(std::max<std::int64_t>(lease.ended_ms - lease.started_ms, 0)) / 1000;
}
/// The same for a stored lease of an earlier boot. It is taken to have ended when it was last seen.
[[nodiscard]] std::optional<EndedLease> as_ended_by_reboot(LeaseRecord record);

}  // namespace berth
