#pragma once

#include "client/broker_session.hpp"
#include "queue/store/job_store.hpp"

namespace berth {

/// Tells the broker what the queue holds, so that the views can show the jobs that it has not been asked for.
/// It has a connection of its own, since jobs that are held or wait for others are no reason to start a
/// broker.
class QueueReporter {
 public:
  QueueReporter(EventLoop& loop, JobStore& store, std::uint32_t queue);

  void on_committed(const std::vector<JobEvent>& events);
  /// Call these two only while the store has no uncommitted changes.
  void advance(Time now);
  void report_now();
  [[nodiscard]] Time next_deadline() const;

 private:
  struct Sweep {
    JobId last_job = 0;
    /// It is counted once, and then follows the events, so that a million jobs are not counted for each
    /// report.
    Tally tally;
  };

  [[nodiscard]] QueueReport make_report();
  [[nodiscard]] QueuedWork row_of(JobRange jobs, const Tally& tally, JobId unfinished);
  [[nodiscard]] std::string why_held_back(JobRange jobs, const Tally& tally);

  JobStore& store_;
  std::uint32_t queue_;
  BrokerSession session_{client_paths(), BrokerSession::Starts::never};
  /// The submissions of the last report, by their first jobs.
  std::map<JobId, Sweep> listed_;
  bool has_news_ = true;
  Time rested_ = kLongAgo;
};

}  // namespace berth
