#pragma once

#include <set>

#include "os/clock.hpp"
#include "queue/runner/asker.hpp"
#include "queue/runner/running_jobs.hpp"
#include "queue/runner/suspect_cards.hpp"

namespace berth {

/// Takes the jobs of this host from queued to ended: it starts each when its lease is granted, and stores how
/// it ended.
class Dispatcher {
 public:
  Dispatcher(EventLoop& loop, const QueuePaths& paths, JobStore& store);

  /// Takes up the running and the queued jobs in the store, unless it has them already.
  void load();
  [[nodiscard]] bool is_loaded() const { return is_loaded_; }
  /// After a rollback: forgets all but what the store has, and starts nothing until `resumes`.
  void start_afresh_at(Time resumes);

  /// Stores the ends of jobs, and the starts of those that have been granted.
  void take_news(Time now);
  /// Whether the store should be committed at once, because a job waits for that.
  [[nodiscard]] bool awaits_commit();
  void on_committed(const std::vector<JobEvent>& events);
  void ask_for_more(Time now);
  /// Call it about once a second.
  void tidy_up(Time now);
  void reap() { running_.reap(); }
  [[nodiscard]] Time next_deadline() const;
  [[nodiscard]] bool has_work() const { return !is_loaded_ || asker_.has_work() || !running_.empty(); }

  /// Stores that the running ones among `jobs` are cancelled, and returns them. Nothing is signalled before
  /// note_action().
  [[nodiscard]] JobRanges mark_cancelled(const JobRanges& jobs);
  /// Whether the job has a keeper that has not yet started its command.
  [[nodiscard]] bool is_starting(JobId job) const;
  /// Call these once the change is committed.
  void note_action(const ActOnJobs& act);
  void note_submission();

  /// Fills in the size that a job would now ask for, and why a queued one waits.
  void explain(Job& job) const;
  /// What keeps queued jobs from starting; else empty.
  [[nodiscard]] std::string problem() const;
  [[nodiscard]] std::string warning() const { return suspects_.describe(monotonic_now()); }
  /// A hint for a full disk, or nothing.
  [[nodiscard]] std::string largest_running_log();
  /// The limit of the user's own config. The broker's applies too.
  Bytes max_log_size = 0;
  /// It is called for each child of the runner that was no keeper.
  std::function<void(pid_t, int wait_status)> on_stray_exit;

 private:
  void adopt_attempts();
  void start(const JobGrant& grant);
  [[nodiscard]] JobOrder order_for(const Job& job, const JobGrant& grant);
  void refuse(JobId id, const Error& error);
  void settle(const Evidence& evidence);
  void back_off(const std::string& host_fault);
  void learn(const Job& job, const Evidence& evidence);
  [[nodiscard]] bool is_size_outdated(const Job& job, const JobGrant& grant);
  void note_passed_tests();
  /// Tells the asker which cards to avoid.
  void steer_clear_of_suspects();

  const QueuePaths& paths_;
  JobStore& store_;
  JobSizer sizer_{store_};
  RunningJobs running_;
  Asker asker_;
  SuspectCards suspects_;
  std::string logged_suspects_;
  std::string boot_ = boot_id();
  bool can_mark_;

  bool is_loaded_ = false;
  Time resumes_ = kLongAgo;
  /// Why the last jobs could not be started, through no fault of their own, and the pause after that.
  std::string host_fault_;
  Duration host_pause_{};
  Time host_fault_at_ = kLongAgo;
  /// Their records are needed until their ends are committed.
  std::vector<OpenAttempt> settled_;
  /// These jobs are ended even if their cancel cannot be written: one of them may be what has filled the
  /// disk.
  std::set<JobId> to_cancel_;
};

}  // namespace berth
