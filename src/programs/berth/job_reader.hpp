#pragma once

#include <map>

#include "protocol/status.hpp"
#include "queue/client/runner_link.hpp"

namespace berth {

/// Reads rows from the runner, a page at a time, and adds what only the broker or the file system knows.
class JobReader {
 public:
  using Visit = std::function<Result<>(ListedJob&)>;

  JobReader(RunnerLink& runner, const JobCount& count);

  /// `tally` becomes the count at the very moment of the rows.
  [[nodiscard]] Result<std::vector<ListedJob>> overview(const JobRanges& jobs, Tally& tally);
  /// These two stop when `visit` fails.
  [[nodiscard]] Result<> for_each_row(const ListJobs& wanted, const Visit& visit);
  /// Calls `visit` once for each job of a row, with the row changed to describe that job alone.
  [[nodiscard]] Result<> for_each_member(ListedJob row, const Visit& visit);

 private:
  [[nodiscard]] Result<JobList> page(const ListJobs& wanted);
  void add_live_figures(ListedJob& job) const;
  [[nodiscard]] Result<std::vector<std::string>> describe_members(JobId submission, JobRange jobs);

  RunnerLink& runner_;
  std::map<JobId, LeaseStatus> leases_;
  std::map<JobId, WaiterStatus> waiters_;
  /// Whether each script has changed, by its path and its hash.
  std::map<std::pair<std::string, std::uint64_t>, bool> scripts_;
  JobId described_ = 0;
  Submission sweep_;
  bool has_own_commands_ = false;
};

}  // namespace berth
