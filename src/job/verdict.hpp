#pragma once

#include "job/attempt.hpp"
#include "job/job_spec.hpp"

namespace berth {

// These two decide only: they read and write nothing.

/// Writes into the record of an attempt how it ended. Returns the job's state, unless it runs again.
JobState judge(const Outcome& outcome, Attempt& attempt);

/// After judge() has failed the job's latest attempt: whether it runs again. If so, this counts that, and
/// gives the job a larger size if it needs one. Only a failure that is the job's own uses up a retry.
[[nodiscard]] bool plan_rerun(const Outcome& outcome, const Measurement& run, const JobSpec& spec,
                              Progress& job);

/// What judge() says of an attempt that lacked memory, or else nothing. That quotes nothing of the job's own,
/// so the broker may hear it.
[[nodiscard]] std::string memory_it_lacked(const Outcome& outcome, Bytes granted);

}  // namespace berth
