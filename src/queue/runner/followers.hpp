#pragma once

#include <map>

#include "queue/runner/runner_server.hpp"
#include "queue/store/transitions.hpp"

namespace berth {

/// The clients that wait for jobs. Each has a count of its jobs, which the job events keep up to date. So
/// jobs that are cleaned meanwhile still count, and a wait cannot overlook their failures.
class Followers {
 public:
  explicit Followers(RunnerServer& server) : server_(server) {}

  /// The client has just been sent `told`.
  void add(RunnerServer::ClientId client, JobRanges jobs, const JobCount& told);
  void on_committed(const std::vector<JobEvent>& events);
  /// Sends the counts that have changed.
  void tell(const std::string& problem, const std::string& warning, Time now);
  [[nodiscard]] Time next_deadline() const { return followers_.empty() ? kNever : due_; }
  [[nodiscard]] bool empty() const { return followers_.empty(); }

 private:
  struct Follower {
    JobRanges jobs;
    Tally tally;
    JobCount told;
    Time told_at;
  };

  RunnerServer& server_;
  std::map<RunnerServer::ClientId, Follower> followers_;
  Time due_ = kNever;
};

}  // namespace berth
