#pragma once

#include "client/broker_session.hpp"
#include "queue/store/job_store.hpp"

namespace berth {

/// Tells the broker what the queue holds, so that the views can show the jobs that it has not been asked for,
/// and how the last ones ended. It has a connection of its own, since jobs that are held or wait for others
/// are no reason to start a broker.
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
    /// It is read again after a change to any of its jobs.
    std::optional<JobTable::Outline> outline;
  };
  using Sweeps = std::map<JobId, Sweep>;

  [[nodiscard]] QueueReport make_report();
  void add_ended(QueueReport& report, Sweeps& listed);
  /// Enters the submission in `listed`, with what the last report knew of it.
  [[nodiscard]] Sweep& list(JobRange jobs, Sweeps& listed);
  /// `member` is its first unfinished job, or else any of its jobs.
  [[nodiscard]] QueuedWork row_of(JobRange jobs, Sweep& sweep, JobId member);
  [[nodiscard]] std::string why_some_never_ran(JobRange jobs);
  [[nodiscard]] std::string why_held_back(JobRange jobs, const Tally& tally);

  JobStore& store_;
  std::uint32_t queue_;
  BrokerSession session_{client_paths(), BrokerSession::Starts::never};
  /// The submissions of the last report, by their first jobs.
  Sweeps listed_;
  std::uint64_t stored_jobs_ = 0;
  bool has_news_ = true;
  Time rested_ = kLongAgo;
};

}  // namespace berth
