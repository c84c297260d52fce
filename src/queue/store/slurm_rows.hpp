#pragma once

#include <map>

#include "os/sqlite/database.hpp"
#include "queue/messages.hpp"
#include "slurm/follow.hpp"

namespace berth {

/// What the store has only for jobs that go to Slurm. They wait as `blocked`, so the broker is never asked
/// for them, and only news from Slurm starts or ends them. The maps are by submission.
class SlurmRows {
 public:
  explicit SlurmRows(Database& database) : database_(database) {}

  [[nodiscard]] std::map<JobId, std::string> folders();
  [[nodiscard]] bool has_unfinished();
  /// For the unfinished jobs, without their dependencies.
  [[nodiscard]] std::map<JobId, slurm::Brief> briefs();
  [[nodiscard]] std::vector<JobId> among(const JobRanges& jobs, JobStates states);
  /// Keeps a cancel, hold or resume until Slurm has been told. Returns the jobs that it is for.
  std::vector<JobId> give_order(const ActOnJobs& act);
  /// Whether it is unfinished, and has not been retried since.
  [[nodiscard]] bool is_current(const slurm::Member& member);
  void save_news(const slurm::MemberNews& news);

 private:
  Database& database_;
};

}  // namespace berth
