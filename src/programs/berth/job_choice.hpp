#pragma once

#include <unistd.h>

#include "queue/client/runner_link.hpp"
#include "queue/queue_paths.hpp"
#include "ui/options.hpp"

namespace berth {

/// Removes the words that are lease ids, like L42, and returns those.
[[nodiscard]] Result<std::vector<LeaseId>> take_lease_ids(std::vector<std::string>& words);
/// The jobs that a command's words or its --all name; it needs the one or the other.
[[nodiscard]] Result<JobRanges> chosen_jobs(Arguments arguments, const std::vector<std::string>& words,
                                            bool all);
/// The submitted job of this user's that holds or waits for the lease, if it is one.
[[nodiscard]] Result<std::optional<JobId>> job_of_lease(LeaseId lease);

/// Has the runner store the submission, and then says these warnings and the runner's own.
[[nodiscard]] Result<JobRange> queue_jobs(RunnerLink& runner, Submit submit,
                                          std::vector<std::string> warnings = {});
[[nodiscard]] Result<> print_job_numbers(JobRange jobs);
/// What a job that is submitted now is to have as its environment.
[[nodiscard]] std::vector<std::string> environment_to_submit();

/// Refuses what could never run. With the broker down that cannot be told, which is no reason to turn a job
/// away.
[[nodiscard]] Result<> check_could_be_granted(Acquire request);
/// Returns once they have ended, unless `no_wait`.
[[nodiscard]] Result<> cancel_jobs(const JobRanges& jobs, bool no_wait, JobStates states = kAnyState);

/// "1 job", "2 jobs"
[[nodiscard]] std::string count_of_jobs(std::uint64_t count);

/// Whether a lease or a waiter in the status is a job of the queue that this command works on. One user can
/// have several queues on one broker, and each numbers its own jobs.
[[nodiscard]] bool is_in_own_queue(const auto& row) {
  static const std::uint32_t kOwnQueue = queue_paths().id();
  return row.job && row.uid == geteuid() && row.queue.value_or(kOwnQueue) == kOwnQueue;
}

/// A login name or a uid.
[[nodiscard]] Result<Uid> parse_user(std::string_view text);

}  // namespace berth
