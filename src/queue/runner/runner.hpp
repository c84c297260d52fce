#pragma once

#include <memory>

#include "os/own_files.hpp"
#include "queue/runner/followers.hpp"
#include "queue/runner/notifier.hpp"
#include "queue/runner/own_config.hpp"
#include "queue/runner/queue_reporter.hpp"
#include "queue/runner/request_handler.hpp"

namespace berth {

/// The loop of one user's queue. It decides when the store is committed. The store is the only account of the
/// queue: after a crash, or a write that failed, all else is built from that again.
class Runner {
 public:
  /// All signals must be blocked.
  Runner(QueuePaths paths, std::unique_ptr<JobStore> store, Fd lock, Fd listener);
  /// Returns when it is told to, or has had nothing to do for a while.
  void run();

 private:
  void take_turn(Time now);
  [[nodiscard]] Time next_deadline() const;
  void on_signals();
  void reload_config();
  void on_committed(const std::vector<JobEvent>& events);
  void answer(const RunnerServer::Incoming& incoming);
  /// Runs `work`. If the store or the host fails it, this undoes what was not committed, and returns false.
  bool attempt(const std::function<void()>& work);
  void check_purpose(Time now);
  /// Makes a removed lock or socket again. False if this runner has to leave the queue to another.
  [[nodiscard]] bool mend_own_files();

  QueuePaths paths_;
  Fd lock_;
  OwnFiles own_files_;
  std::unique_ptr<JobStore> store_;
  /// Why nothing can be stored, and until when no job is started or ended for that.
  std::string problem_;
  Time resumes_ = kLongAgo;
  std::string last_logged_;

  EventLoop loop_;
  EventLoop::Watch signals_;
  RunnerServer server_;
  Dispatcher dispatcher_{loop_, paths_, *store_};
  SlurmJobs slurm_;
  RequestHandler handler_{paths_, *store_, dispatcher_, slurm_, problem_};
  Followers followers_{server_};
  QueueReporter reporter_{loop_, *store_, paths_.id()};
  OwnConfig config_;
  Notifier notifier_{paths_, *store_, config_.get()};

  bool is_serving_ = true;
  Time commit_due_ = kNever;
  Time last_busy_ = monotonic_now();
  Time next_check_ = last_busy_;
};

}  // namespace berth
