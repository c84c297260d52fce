#pragma once

#include <map>

#include "os/sqlite/database.hpp"
#include "queue/messages.hpp"
#include "queue/store/alike_spans.hpp"
#include "queue/store/stored_job.hpp"

namespace berth {

/// Reads the stored jobs. Only Transitions changes them, and it keeps this class's two caches true.
class JobTable {
 public:
  explicit JobTable(Database& database) : database_(database) {}

  [[nodiscard]] std::optional<StoredJob> find(JobId id);
  /// For a job that is known to exist.
  [[nodiscard]] StoredJob get(JobId id) { return find(id).value(); }
  [[nodiscard]] std::optional<JobId> first_in(JobRange jobs, JobStates states);
  [[nodiscard]] JobId first_missing(JobRange jobs);
  [[nodiscard]] Tally tally(const JobRanges& jobs, JobStates states = kAnyState);
  /// How many of all jobs are in these states. It reads nothing after its first call.
  [[nodiscard]] std::uint64_t count(JobStates states) { return tally({JobRange()}).of(states); }
  [[nodiscard]] std::vector<ListedJob> list(const ListJobs& wanted);

  struct Outline {
    /// Of the sizes that were given in bytes.
    std::optional<Bytes> least_bytes;
    std::optional<Bytes> most_bytes;
    /// Since 1970.
    std::optional<std::int64_t> last_end_ms;
  };
  /// It reads the first and the last 500 of the jobs, which between them have the ends of a grid's axes.
  [[nodiscard]] Outline outline(JobRange jobs, JobStates states);

  /// The mean run time of the last 20 of these that have succeeded.
  [[nodiscard]] std::optional<std::int64_t> typical_run_ms(JobRange jobs);

  /// The lanes of the queued jobs among `jobs`, each with the first of them.
  [[nodiscard]] std::map<JobLane, JobId> lanes_of(JobRange jobs);
  [[nodiscard]] std::vector<JobId> front_of(const JobLane& lane, size_t count);

  void forget_cached();

 private:
  friend class Transitions;

  [[nodiscard]] std::optional<JobId> last_in(JobRange jobs, JobStates states);
  [[nodiscard]] JobRanges with_refusal(const JobRanges& jobs, size_t limit);
  void extend_over_alike(ListedJob& job, std::uint64_t shape, JobRange within, bool downwards);

  Database& database_;
  std::optional<Tally> whole_tally_;
  AlikeSpans alike_;
};

}  // namespace berth
