#pragma once

#include <map>

#include "broker/waiting/waiting_room.hpp"

namespace berth {

/// When a lease will probably end, by what similar jobs took or else by its limit. kNever if nothing is
/// known.
[[nodiscard]] Time expected_end(const Holding& holding, Time now);
[[nodiscard]] Duration expected_length(const Acquire& request);

/// When the first waiters in `order` will probably start, if each takes its turn and the leases end as
/// expected. It is for people to read, and no decision rests on it.
[[nodiscard]] std::map<LeaseId, Time> forecast_starts(LeaseTable& leases, const WaitingRoom& room,
                                                      std::span<const LeaseId> order, Time now);

}  // namespace berth
