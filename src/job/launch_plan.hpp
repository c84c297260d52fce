#pragma once

#include <functional>

#include "job/job_spec.hpp"
#include "job/outcome.hpp"

namespace berth {

/// What one attempt is told about itself, beside its lease.
struct AttemptFacts {
  /// The job's number in the queue, or zero for `berth run`, which sets none of these three.
  std::uint64_t job = 0;
  std::uint32_t attempt = 1;
  std::optional<std::int64_t> array_index;
  /// For BERTH_RESULT.
  std::optional<std::string> result_path;
  /// The keeper sets this, for a command that wants a port. A server's is chosen by `berth serve`.
  std::optional<std::uint16_t> port;
  /// The keeper sets this too, once it has made the job's cap.
  std::optional<JobsCap> cap;
  /// Where its output goes, if that is a log.
  std::string log;
  /// It is run again if its lease turns out too small, so under a cap that lease may shrink.
  bool may_shrink = false;
  /// The keeper's Outcome starts from what check_before_start() has seen.
  Observations seen;
};

/// All that a job's first process is started with.
struct LaunchPlan {
  /// Its arguments and hooks have no placeholders left.
  Command command;
  Environment environment;
  JobLimits limits;
};

/// The only place where a job's arguments and environment are made. `environment` is what it would have if it
/// ran without berth. It starts nothing and changes nothing.
[[nodiscard]] LaunchPlan plan_launch(const JobSpec& spec, const Granted& granted, Environment environment,
                                     const AttemptFacts& facts);

/// What stands in for a grant to a job that needs no lease. It has no devices, and no broker knows of it.
[[nodiscard]] Granted grant_without_lease(const Acquire& request);

/// Enters the job's folder if it has one, finds its program in `search_path`, and checks all else that it
/// needs of this host. If it cannot start, the result has a `start_error`. Otherwise it says which code a
/// submitted job is about to run. `tell` takes a line for the job's log.
[[nodiscard]] Outcome check_before_start(JobSpec& spec, const std::optional<std::string>& search_path,
                                         const std::function<void(std::string_view)>& tell);

/// Lines that the job's user should see before it starts. `is_quiet` leaves out those that are only advice.
[[nodiscard]] std::vector<std::string> launch_notices(const JobSpec& spec, const Granted& granted,
                                                      bool is_quiet);

/// Fails if the job is a client of MPS and no daemon would serve it, since its limits would then not apply.
[[nodiscard]] Result<> check_mps_is_served(const JobSpec& spec);

}  // namespace berth
