#pragma once

#include "keeper/job_control.hpp"
#include "keeper/preemption_listener.hpp"
#include "os/event_loop.hpp"
#include "os/members.hpp"
#include "queue/runner/conclusion.hpp"
#include "queue/runner/keeper_pool.hpp"

namespace berth {

/// Follows the attempts that are under way, whichever runner started them, until their processes are gone.
class RunningJobs {
 public:
  RunningJobs(EventLoop& loop, const QueuePaths& paths);

  [[nodiscard]] KeeperPool& keepers() { return keepers_; }
  /// For a new attempt's record.
  [[nodiscard]] std::uint32_t take_slot();

  /// Once its end has been committed.
  void dispose_of(const OpenAttempt& ended);
  /// One that keepers() has just prepared.
  void add(const OpenAttempt& attempt, JobId submission, std::optional<std::string> mps_pipe_directory);
  /// One from the store.
  void adopt(const OpenAttempt& attempt, JobId submission, std::optional<std::string> mps_pipe_directory);
  /// Keepers that were not let go exit; the others run on.
  void forget_all();

  /// Those among `jobs` that run.
  [[nodiscard]] std::vector<OpenAttempt> among(const JobRanges& jobs) const;
  [[nodiscard]] size_t count_of_submission(JobId submission) const;
  [[nodiscard]] size_t count_without_lease() const;
  [[nodiscard]] std::string log_of(const OpenAttempt& attempt) const {
    return attempt.output.empty() ? paths_.log_of(attempt.job) : attempt.output;
  }
  [[nodiscard]] bool empty() const { return followed_.empty(); }
  void cancel(JobId job);

  /// After a SIGCHLD.
  void reap();
  /// It is called for each child that reap() finds to be no keeper.
  std::function<void(pid_t, int wait_status)> on_stray_exit;
  /// Looks at those that give no sign of their end, and returns those whose processes are gone.
  [[nodiscard]] std::vector<Evidence> take_ended(Time now);
  [[nodiscard]] Time next_deadline() const;
  /// What there is to be found so far.
  [[nodiscard]] Evidence gather(const OpenAttempt& attempt, bool is_over = false) const;

 private:
  struct Followed {
    OpenAttempt attempt;
    JobId submission = 0;
    std::optional<std::string> mps_pipe_directory;
    /// Of a keeper that is not this runner's child.
    std::optional<EventLoop::Watch> pidfd;
    /// Its keeper will say when it is done, or be reaped.
    bool is_pooled = false;
    /// Its keeper has said so, and may have another job by now.
    bool is_done = false;
    /// Its keeper went before its processes did.
    bool is_orphan = false;
    pid_t command = 0;
    /// The log says that it could not be looked at.
    bool is_reported = false;
    /// For an orphan: its processes at the last look, and what ends them in its keeper's place.
    std::vector<ProcessId> members;
    std::optional<JobControl> control;
  };

  void look_at(JobId job, Time when);
  void look_again_after(JobId job, const CannotLook& failure, Time now);
  void add_stray_exit(const OpenAttempt& attempt, AttemptRecord& record) const;
  enum class Keeping : std::uint8_t { goes_on, is_over, left_processes };
  [[nodiscard]] Keeping look_at_keeper(Followed& followed, Time now);
  /// False once all its processes are gone.
  [[nodiscard]] bool tend_orphan(Followed& followed, const Census& census, Time now);
  [[nodiscard]] std::optional<AttemptRecord> record_of(const OpenAttempt& attempt) const;
  void amend_record(const OpenAttempt& attempt, const std::function<void(AttemptRecord&)>& amend) const;

  EventLoop& loop_;
  const QueuePaths& paths_;
  std::string boot_ = boot_id();
  std::map<JobId, Followed> followed_;
  std::map<JobId, Time> looks_;
  /// The wait status of each child that was no keeper, and when it was reaped. Some are the commands of
  /// killed keepers.
  std::map<pid_t, std::pair<int, Time>> stray_exits_;
  KeeperPool keepers_;
  std::vector<std::uint32_t> free_slots_;
  std::uint32_t slots_made_ = 0;
  /// It is there while any job has lost its keeper.
  std::optional<PreemptionListener> listener_;
};

}  // namespace berth
