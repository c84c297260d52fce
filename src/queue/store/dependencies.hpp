#pragma once

#include <map>

#include "queue/store/submissions.hpp"
#include "queue/store/transitions.hpp"

namespace berth {

/// What each submission waits for, and what follows when that ends. A dependency is `pending` while some of
/// its jobs are unfinished, so the end of a job costs only a look at the dependencies that name it. For
/// --after-each, each job also has a pair with every single job that it needs.
class Dependencies {
 public:
  Dependencies(Database& database, Submissions& submissions, JobTable& jobs, Transitions& transitions)
      : database_(database), submissions_(submissions), jobs_(jobs), transitions_(transitions) {}

  /// Gives a submission these in place of any that it had. If it fails, the store must be rolled back.
  [[nodiscard]] Result<> set(JobRange members, const std::vector<Dependency>& dependencies);
  /// Fails if the submission waits for itself, however indirectly.
  [[nodiscard]] Result<> check_has_no_circle(JobRange members);
  /// Those that all its jobs share.
  [[nodiscard]] std::vector<Dependency> of(JobId submission);
  /// Empty unless it can never be met.
  [[nodiscard]] std::optional<std::string> why_unmet(const Dependency& after);

  /// What some blocked jobs of one submission still wait for.
  [[nodiscard]] JobRanges awaited_by(JobId submission, JobRange jobs);

  /// Call it when jobs have begun again. What waited for them waits again, and what failed only for their
  /// sake begins again too. Returns those that do.
  [[nodiscard]] JobRanges revive_dependants(JobRanges retried);
  /// The jobs that waited for these, however indirectly, and have succeeded.
  [[nodiscard]] JobRanges succeeded_after(JobRanges jobs);
  /// Queues or fails those of `jobs` that are blocked, if what they depend on has ended.
  void settle_blocked(JobRange jobs);
  /// The same for what depends on jobs that have ended.
  void settle_dependants(JobRange ended);
  /// Call it before these jobs are removed, so that their failures are not forgotten.
  void note_removal(const Transitions::Selection& selection, std::int64_t ended_before_ms);
  void remove_those_without_submission();

 private:
  void fail_waiting(JobRange jobs, const std::string& why);
  /// Queues or fails the submission's blocked jobs, and returns those that it failed.
  JobRanges settle_submission(JobRange members);
  /// The same for some jobs that have pairs. `may_queue` says that what they share has been met.
  JobRanges settle_pairs(JobRange jobs, bool may_queue);
  [[nodiscard]] bool is_for_slurm(JobId submission);
  [[nodiscard]] bool has_pending(JobId submission);
  [[nodiscard]] Result<> add_pairs(JobRange members, const JobRanges& needed);
  /// The jobs that wait for any of these, in runs that each lie within one submission.
  [[nodiscard]] JobRanges dependants_of(JobRange jobs);
  /// The same for pairs alone, by submission.
  [[nodiscard]] std::map<JobId, JobRanges> paired_with(JobRange jobs);
  /// Those of one submission's jobs that failed by a dependency, and now have none that is unmet.
  [[nodiscard]] JobRanges failed_for_nothing(JobRange jobs);
  /// The submissions whose wait the end of these jobs has decided, one way or the other.
  [[nodiscard]] std::vector<JobId> decided_by(JobRange ended);

  Database& database_;
  Submissions& submissions_;
  JobTable& jobs_;
  Transitions& transitions_;
};

}  // namespace berth
