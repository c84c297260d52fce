#pragma once

#include "queue/client/runner_link.hpp"

namespace berth {

/// The time limit that `act` sets, if it sets one.
[[nodiscard]] std::optional<Duration> time_limit_of(const ActOnJobs& act);

/// Asks the broker to let a running job go on for longer. False if its limit is longer than that already.
[[nodiscard]] Result<bool> lengthen_lease(LeaseId lease, Duration time_limit);

/// Gives the running ones among the jobs of `act` its time limit, for this attempt and for any later one. It
/// stops at the first that is refused, and otherwise returns how many it has changed. With `is_broad` the
/// user has named no job, so those that can never be lengthened are passed over.
[[nodiscard]] Result<std::uint64_t> lengthen_running_jobs(RunnerLink& runner, const ActOnJobs& act,
                                                          bool is_broad);

}  // namespace berth
