#pragma once

#include "job/job_spec.hpp"
#include "os/environment.hpp"

namespace berth {

/// The job's user has chosen a number of threads, in the environment or in the command.
[[nodiscard]] bool chooses_own_threads(const Environment& environment,
                                       const std::vector<std::string>& arguments);
/// BERTH_CPUS and the numerical libraries' variables, for a job with --cpus or a sweep's share of the cores.
[[nodiscard]] Variables thread_variables(const JobSpec& spec, const Environment& environment);

}  // namespace berth
