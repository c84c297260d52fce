#pragma once

#include <unistd.h>

#include "queue/runner/asker.hpp"
#include "queue/runner/runner_server.hpp"
#include "queue/runner/running_jobs.hpp"
#include "queue/runner/slurm_jobs.hpp"
#include "queue/runner/suspect_cards.hpp"

namespace berth {

/// One user's queue at work. The store is the only account of it: after a crash, or a write that failed, all
/// else is built from that again.
class Runner {
 public:
  /// All signals must be blocked.
  Runner(QueuePaths paths, JobStore store, Fd listener);

  /// Returns when it is told to, or has had nothing to do for a while.
  void run();

 private:
  using ClientId = RunnerServer::ClientId;
  struct Follower {
    JobRanges jobs;
    JobCount told;
    Time told_at;
    bool has_news = false;
    /// Those that were cleaned meanwhile still count, or a wait would overlook their failures.
    Tally cleaned;
  };

  // runner.cpp: jobs.
  void take_turn(Time now);
  [[nodiscard]] Time next_deadline() const;
  void on_signals();
  void load();
  void recover_from(const std::string& problem, Time now);
  void commit();
  void adopt_attempts();
  [[nodiscard]] std::string largest_running_log();
  void start(const JobGrant& grant);
  [[nodiscard]] bool is_size_outdated(const StoredJob& stored, const JobGrant& grant);
  [[nodiscard]] bool has_card_become_suspect(const LeaseRecord& lease);
  /// Tells the asker which cards to avoid. Returns whether that has changed.
  bool steer_clear_of_suspects();
  void learn(const Job& job, const Evidence& evidence);
  void refuse(JobId id, const Error& error);
  void settle(const Evidence& evidence);
  void save_change(const StoredJob& stored);
  void check_purpose(Time now);

  // runner_requests.cpp: clients.
  void answer(const RunnerServer::Incoming& incoming);
  [[nodiscard]] Result<Submitted> handle(ClientId client, const Submit& submit);
  [[nodiscard]] Result<JobList> handle(ClientId client, const ListJobs& list);
  [[nodiscard]] Result<JobCount> handle(ClientId client, const CountJobs& count);
  [[nodiscard]] Result<JobDetails> handle(ClientId client, const DescribeJob& describe);
  [[nodiscard]] Result<Acted> handle(ClientId client, const ActOnJobs& act);
  [[nodiscard]] Result<Agreed> handle(ClientId client, const StopRunner& stop);
  [[nodiscard]] Result<> check_exist(const JobRanges& jobs);
  [[nodiscard]] JobCount count_for(const Follower& follower);
  void explain(Job& job);
  [[nodiscard]] std::string log_of(const Job& job);
  [[nodiscard]] std::string current_problem() const;
  void tell_followers(Time now);
  /// In runner_actions.cpp, like handle() for an action.
  [[nodiscard]] std::uint64_t clean(const ActOnJobs& act, bool names_slurm_jobs);

  QueuePaths paths_;
  JobStore store_;
  LearnedPeaks peaks_;
  EventLoop loop_;
  EventLoop::Watch signals_;
  RunnerServer server_;
  RunningJobs running_;
  Asker asker_;
  SlurmJobs slurm_;
  SuspectCards suspects_;
  std::string logged_suspects_;
  std::string boot_ = boot_id();

  bool is_serving_ = true;
  bool is_loaded_ = false;
  bool has_warned_ = false;
  bool can_mark_ = mark_of(getpid()) == kDaemonMark;
  /// Why nothing can be stored, and until when no job is started or ended for that.
  std::string problem_;
  std::string last_logged_;
  Time resumes_ = kLongAgo;
  Time commit_due_ = kNever;
  /// Their records are needed until their ends are committed.
  std::vector<Attempt> settled_;
  /// Of attempts, by their tokens.
  std::set<Token> uncommitted_cancels_;
  std::map<ClientId, Follower> followers_;
  Time followers_due_ = kNever;
  Time last_busy_;
  Time next_check_;
};

}  // namespace berth
