#pragma once

#include "queue/client/runner_link.hpp"

namespace berth {

/// What an opened row of the page shows, as JSON: the jobs' grouped errors, the jobs themselves with those
/// that did not succeed first, and the end of one log. That is the log of `log_of`, or else of the first job
/// listed that has run. It waits for the runner and reads a file, so it must not be called on the loop.
[[nodiscard]] Result<std::string> describe_jobs(RunnerLink& runner, JobRange jobs,
                                                std::optional<JobId> log_of);

}  // namespace berth
