#pragma once

#include "queue/job.hpp"
#include "ui/status_view.hpp"

namespace berth {

/// A waiter, a submitted job that the broker has not been asked for yet, or a whole sweep.
struct QueueRow {
  /// Of its first waiter. Both are zero if it has none, and the place also if others could pass that one.
  LeaseId id = 0;
  std::uint32_t place = 0;
  std::string name;
  Uid uid = 0;
  /// "job 7", "jobs 7-36", or empty.
  std::string jobs;
  std::string wants;
  int priority = 0;
  Duration waited = kForever;
  std::string why;
  /// How many of its jobs have yet to start.
  std::uint64_t waiting = 1;
  /// These three are for a sweep, and `total` is zero for any other row.
  std::uint64_t total = 0;
  std::uint64_t ended = 0;
  /// "2 running, 24 queued, 4 succeeded"
  std::string counts;
  std::optional<std::string> group;
  std::uint64_t failed = 0;
  /// These two are for submitted work.
  std::optional<JobRange> range;
  std::uint32_t queue = 0;
  /// Since 1970, for work that has ended.
  std::optional<std::int64_t> ended_ms;
};

struct QueueView {
  /// Those with a waiter come first, in the order in which they have their turns.
  std::vector<QueueRow> rows;
  /// All the jobs that have yet to start, the held ones among them, and those for which there is no row.
  std::uint64_t waiting = 0;
  std::uint64_t held = 0;
  std::uint64_t unlisted = 0;
};
[[nodiscard]] QueueView queue_of(const Status& status);
/// The last to have ended comes first. Each has its counts, also if it is a single job.
[[nodiscard]] std::vector<QueueRow> ended_work_of(const Status& status);

}  // namespace berth
