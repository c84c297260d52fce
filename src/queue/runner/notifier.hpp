#pragma once

#include "config/config.hpp"
#include "queue/queue_paths.hpp"
#include "queue/store/job_store.hpp"

namespace berth {

/// Runs the user's `--on-done` and `[[on_event]]` commands for jobs that have ended, one at a time and in
/// order. Each runs once, whenever the runner is killed.
class Notifier {
 public:
  Notifier(const QueuePaths& paths, JobStore& store, const Config& config)
      : paths_(paths), store_(store), config_(config) {}

  /// Stores the commands that these events make due. They must not have been committed yet.
  void note_events(const std::vector<JobEvent>& events);
  /// Starts the next command if it is time to. The store must have no changes.
  void advance(Time now);
  void note_exit(pid_t pid, int wait_status);
  /// After a rollback.
  void look_again() { may_have_more_ = true; }
  [[nodiscard]] Time next_deadline() const {
    return running_ != 0 ? turn_ends_ : may_have_more_ ? retry_at_ : kNever;
  }
  [[nodiscard]] bool has_work() const { return may_have_more_ || running_ != 0; }

 private:
  void add_event_commands(const JobEvent& event);
  void add_on_done(JobRange members);
  /// False if the host cannot start a process just now.
  [[nodiscard]] bool start(const DueCommand& due, const std::string& marker, Time now);

  const QueuePaths& paths_;
  JobStore& store_;
  const Config& config_;
  bool may_have_more_ = true;
  Time retry_at_ = kLongAgo;
  /// An unreaped child, or zero.
  pid_t running_ = 0;
  bool is_on_done_ = false;
  /// The jobs of which the running command tells.
  std::string running_for_;
  Time turn_ends_ = kNever;
  bool has_told_of_backlog_ = false;
};

}  // namespace berth
