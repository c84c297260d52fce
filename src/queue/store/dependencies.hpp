#pragma once

#include "queue/store/submissions.hpp"
#include "queue/store/transitions.hpp"

namespace berth {

/// What each submission waits for, and what follows when that ends. A dependency is `pending` while some of
/// its jobs are unfinished, so the end of a job costs only a look at the dependencies that name it.
class Dependencies {
 public:
  Dependencies(Database& database, Submissions& submissions, JobTable& jobs, Transitions& transitions)
      : database_(database), submissions_(submissions), jobs_(jobs), transitions_(transitions) {}

  void add(JobId submission, const std::vector<Dependency>& dependencies);
  [[nodiscard]] std::vector<Dependency> of(JobId submission);
  /// Empty unless it can never be met.
  [[nodiscard]] std::optional<std::string> why_unmet(const Dependency& after);

  /// Queues or fails those of `jobs` that are blocked, if what they depend on has ended.
  void settle_blocked(JobRange jobs);
  /// The same for what depends on jobs that have ended.
  void settle_dependants(JobRange ended);
  /// Call it before these jobs are removed, so that their failures are not forgotten.
  void note_removal(const Transitions::Selection& selection, std::int64_t ended_before_ms);
  void remove_those_without_submission();

 private:
  /// Returns true if it failed the submission's jobs.
  bool settle_submission(JobRange members);
  /// The submissions whose wait the end of these jobs has decided, one way or the other.
  [[nodiscard]] std::vector<JobId> decided_by(JobRange ended);

  Database& database_;
  Submissions& submissions_;
  JobTable& jobs_;
  Transitions& transitions_;
};

}  // namespace berth
