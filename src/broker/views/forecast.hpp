#pragma once

#include <map>

#include "broker/waiting/submitted_work.hpp"

namespace berth {

/// When a lease will probably end, by what similar jobs took or else by its limit. kNever if nothing is
/// known.
[[nodiscard]] Time expected_end(const Holding& holding, const SubmittedWork& submitted, Time now);
[[nodiscard]] Duration expected_length(const Acquire& request, const SubmittedWork& submitted);

/// When the first waiters in `order` will probably start, if each takes its turn and the leases end as
/// expected. It is for people to read, and no decision rests on it.
[[nodiscard]] std::map<LeaseId, Time> forecast_starts(const LeaseTable& leases, const WaitingRoom& room,
                                                      const SubmittedWork& submitted,
                                                      std::span<const LeaseId> order, Time now);

}  // namespace berth
