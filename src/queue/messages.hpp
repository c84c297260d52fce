#pragma once

#include <variant>

#include "queue/job.hpp"

namespace berth {

// Between `berth` and its user's runner: one request, then its reply. Both ends must be of one version; see
// Versioned.

struct Submit {
  /// The same again gives the same jobs, so it is safe to repeat after a lost answer.
  Token token = 0;
  Submission submission;
  /// For a submission with no arguments: each job's command, ending in a newline.
  std::string lines;
  /// Its dependencies are checked, and nothing is queued.
  bool is_dry_run = false;
  /// Its snapshot is that of earlier jobs, and so must stay if it is refused. This is not sent.
  bool shares_snapshot = false;
};
struct ListJobs {
  JobRanges jobs;
  JobStates states = kAnyState;
  /// Of rows.
  std::uint32_t limit = 1000;
  bool newest_first = false;
  /// In place of the three fields above: those of `jobs` that run, the next to start and the last to have
  /// ended.
  bool is_overview = false;
  /// Only those that exited with 0 just after their cap refused them memory.
  bool only_refused = false;
};
struct CountJobs {
  JobRanges jobs;
  /// It is answered again whenever the count changes.
  bool follow = false;
  bool wants_errors = false;
  bool wants_notes = false;
};
struct DescribeJob {
  JobId id = 0;
};
struct ActOnJobs {
  enum class Action : std::uint8_t { cancel, hold, resume, retry, change, clean };

  Action action = Action::cancel;
  JobRanges jobs;
  /// Of the states that the action applies to, only these.
  JobStates states = kAnyState;
  /// Only those that ended before this, since 1970.
  std::optional<std::int64_t> ended_before_ms;
  /// For change and retry.
  std::optional<int> priority;
  std::optional<Size> size;
  bool auto_size = false;
  Amendment amendment;
  /// For change. It applies to the whole of each sweep that the jobs are in, and zero lifts the limit.
  std::optional<std::uint32_t> at_once;
  /// For change and retry. These take the place of all that the jobs' sweeps have waited for.
  std::optional<std::vector<Dependency>> after;
  /// For retry: it is answered as if it had been done.
  bool is_dry_run = false;

  /// Slurm has to be told of these three, for a job that it has.
  [[nodiscard]] bool is_order_for_slurm() const {
    return action == Action::cancel || action == Action::hold || action == Action::resume;
  }
  [[nodiscard]] bool may_queue_jobs() const { return action == Action::resume || action == Action::retry; }
  [[nodiscard]] bool changes_request() const {
    return priority || size || auto_size || !amendment.empty() || at_once || after;
  }
};
/// Answered once the runner has taken a new look at Slurm, or has waited long enough for that.
struct AskSlurm {
  /// Else it waits only a moment.
  bool is_patient = false;
};

/// Answered with those of `jobs` that meet every condition.
struct SelectJobs {
  JobRanges jobs;
  /// A pattern as the shell has them, or empty.
  std::string name;
  /// Any job of the sweep.
  std::optional<JobId> sweep;
  /// Of several values for one name, a job needs any.
  Params params;
  /// Empty for any group.
  std::string group;

  [[nodiscard]] bool has_conditions() const {
    return !name.empty() || sweep || !params.empty() || !group.empty();
  }
};
/// For a client that shows each job of a row: what tells them apart.
struct DescribeMembers {
  JobRange jobs;
  /// The client has yet to get the `sweep` of these.
  bool wants_sweep = false;
};
constexpr std::uint64_t kMaxMembersDescribed = 500;
using RunnerRequest =
    std::variant<Submit, ListJobs, CountJobs, DescribeJob, ActOnJobs, AskSlurm, SelectJobs, DescribeMembers>;

struct Submitted {
  JobRange jobs;
  std::vector<std::string> warnings;
};
struct JobList {
  std::vector<ListedJob> jobs;
  /// For an overview.
  Tally tally;
};
struct JobCount {
  Tally tally;
  /// What keeps the runner from starting jobs.
  std::string problem;
  /// What slows the queue down without stopping it.
  std::string warning;
  /// The commonest errors of the failed ones, with the commonest first.
  std::vector<JobGroup> errors;
  /// These two are for `wants_notes`.
  std::vector<MixedCode> mixed_code;
  std::vector<JobGroup> reruns;
};
struct JobDetails {
  std::string folder;
  std::string log;
  Acquire request;
  /// The keys under which its size is learned.
  std::uint64_t command_key = 0;
  std::uint64_t program_key = 0;
  /// What `log` holds is not this job's, since that has not run or `log_replaced_by` has taken the file.
  bool log_is_anothers = false;
  /// The job counts as running, but its keeper may not have opened `log` yet.
  bool is_starting = false;
  std::optional<JobId> log_replaced_by;
  /// The folder of its snapshot, if it has one.
  std::string snapshot;
  ScriptStamp script;
};
struct Acted {
  std::uint64_t count = 0;
  /// Of all the jobs that were named, as they were before.
  Tally before;
  /// Those that were cancelled, and have yet to end.
  JobRanges running;
  /// Some are Slurm's, which has yet to be told.
  bool concerns_slurm = false;
  /// For retry: the jobs that were not named, and that are queued again because what they wait for is.
  JobRanges dependants;
  /// For retry: the jobs that succeeded after an earlier attempt of these, and are not run again.
  JobRanges outdated;
};
struct Agreed {};
struct SlurmSeen {
  std::string problem;
  /// Slurm did not answer, as opposed to refusing something.
  bool is_unanswered = false;
};

struct Selected {
  JobRanges jobs;
};
struct Members {
  /// Without its environment.
  std::optional<Submission> sweep;
  /// For a sweep from a file: the lines of the first jobs, up to kMaxMembersDescribed.
  std::vector<std::string> lines;
};
/// A keeper of any version reads the Error or the Agreed of a runner that it starts, so those keep their
/// places.
using RunnerReply = std::variant<Error, Submitted, JobList, JobCount, JobDetails, Acted, Agreed, SlurmSeen,
                                 Selected, Members>;

/// What goes over the socket. A runner carries out no request of another version, and answers it with an
/// Error. Its version in that answer lets a newer command replace it.
template <typename Message>
struct Versioned {
  Message message;
  /// Empty from a berth before 0.2.0, which also cannot read such a request.
  std::string version;
};

/// The states that an action changes a job from.
[[nodiscard]] constexpr JobStates states_for(ActOnJobs::Action action) {
  using enum ActOnJobs::Action;
  switch (action) {
    case cancel: return kUnfinished;
    case hold: return any_of(JobState::queued, JobState::blocked);
    case resume: return any_of(JobState::held);
    case retry: return kFinished;
    case change: return kUnfinished;
    case clean: return kFinished;
  }
  return 0;
}

}  // namespace berth
