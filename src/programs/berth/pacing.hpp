#pragma once

#include "queue/job.hpp"

namespace berth {

/// Has the job start only when the card's time, the cores and the host's memory have room for jobs of its
/// kind. A job with --pack or --service is only measured.
[[nodiscard]] Result<> pace_as(JobKind kind, JobSpec& spec);
/// Gives each job of a sweep an equal part of the cores for its threads, and says so.
void share_out_cores(Submission& sweep);
/// The same for a call of a Python executor's `map`, which says in a variable how many may run at once.
void share_cores_with_other_calls(JobSpec& call);

}  // namespace berth
