#pragma once

#include <map>

#include "os/event_loop.hpp"
#include "queue/runner/job_keeper.hpp"

namespace berth {

/// The keepers that this runner has forked. One that is done is kept for a moment, since forking another
/// would cost as much as a short job does.
class KeeperPool {
 public:
  /// `on_done`: that job's keeper has seen it out, and lives on.
  KeeperPool(EventLoop& loop, const QueuePaths& paths, std::function<void(JobId)> on_done)
      : loop_(loop), paths_(paths), on_done_(std::move(on_done)) {}

  /// Begins the attempt's record, and gives it to a keeper, which runs nothing until let_go().
  [[nodiscard]] Result<ProcessId> prepare(const JobOrder& order, const Paths& broker);
  [[nodiscard]] bool has_prepared() const { return !prepared_.empty(); }
  void let_go();

  /// Those that were not let go exit, and the others once their jobs are over.
  void dismiss_all();
  void dismiss_spares(Time now);
  [[nodiscard]] bool has(pid_t pid) const;
  /// That child has been reaped. Returns the job that it had.
  std::optional<JobId> note_exit(pid_t pid);

 private:
  struct Keeper {
    ProcessId process;
    pid_t broker_pid = 0;
    /// Zero while it is spare.
    JobId job = 0;
    Time spare_since;
    std::optional<EventLoop::Watch> line;
  };

  [[nodiscard]] Result<> begin_record(const JobOrder& order) const;
  [[nodiscard]] Keeper* give_to_spare(const JobOrder& order);
  [[nodiscard]] Result<Keeper*> fork_keeper(const JobOrder& order, const Paths& broker);
  void on_word(pid_t pid);

  EventLoop& loop_;
  const QueuePaths& paths_;
  std::function<void(JobId)> on_done_;
  std::map<pid_t, Keeper> keepers_;
  std::vector<pid_t> spares_;
  std::vector<pid_t> prepared_;
};

}  // namespace berth
