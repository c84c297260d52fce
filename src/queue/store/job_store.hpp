#pragma once

#include <functional>
#include <memory>

#include "queue/store/attempts.hpp"
#include "queue/store/dependencies.hpp"
#include "queue/store/job_search.hpp"
#include "queue/store/notices.hpp"
#include "queue/store/outputs.hpp"
#include "queue/store/slurm_rows.hpp"
#include "queue/store/snapshots.hpp"

namespace berth {

/// The queue on disk, and the only account of it. Its parts share one transaction, and their changes last
/// once that is committed.
class JobStore {
 public:
  /// Makes an empty queue. The file gets its name only when it is whole, so an empty file is always damage.
  [[nodiscard]] static Result<> create(const std::string& path, JobId first_job);
  /// Refuses a store that is of a newer format or has been cut short, and leaves it as it is.
  [[nodiscard]] static Result<std::unique_ptr<JobStore>> open(const std::string& path);
  /// The database must be up to date. Use open().
  explicit JobStore(Database database);

  [[nodiscard]] bool has_changes() const { return database_.has_changes(); }
  /// The changes are on the disk when this returns, and `on_committed` has been called.
  void commit();
  void roll_back();
  /// After a commit. What was deleted, such as a job's environment, is then in none of the store's files.
  void wipe_deleted() { database_.execute("PRAGMA wal_checkpoint(TRUNCATE)"); }

  /// Stores the submission and its jobs, and queues those that need not wait for others.
  /// If it fails, the store must be rolled back.
  [[nodiscard]] Result<JobRange> add(const Submit& submit);
  /// Writes what has become of one job, and what follows for those that depend on it.
  void save(const StoredJob& stored);
  /// Fails the submission's jobs that have not started, and those that depend on them.
  void fail_unstarted(JobId submission, Reason reason, const std::string& detail);
  /// Cancels the jobs of this host that have not started and were submitted by then, on the QueueClock.
  void cancel_submitted_by(std::int64_t time_ms, const std::string& why);
  /// Does what `act` says to the jobs that are not running, and returns how many it changed.
  std::uint64_t apply(const ActOnJobs& act);
  /// Comes before apply(), for an `act` that has `after`. Returns how many jobs it is for. If it fails, the
  /// store must be rolled back.
  [[nodiscard]] Result<std::uint64_t> replace_dependencies(const ActOnJobs& act);
  /// The finished jobs that have been made to begin again since the last commit.
  [[nodiscard]] JobRanges begun_again() const;
  [[nodiscard]] std::vector<JobId> jobs_to_clean(const ActOnJobs& clean);

 private:
  std::uint64_t apply_to(JobRange range, const ActOnJobs& act);
  std::uint64_t amend(const ActOnJobs& act);
  void set_at_once(JobRange members, std::uint32_t at_once);

  Database database_;

 public:
  const QueueClock clock;
  Submissions submissions{database_};
  JobTable jobs{database_};
  Transitions transitions{database_, jobs, clock};
  Dependencies dependencies{database_, submissions, jobs, transitions};
  Attempts attempts{database_};
  SlurmRows slurm{database_};
  JobSearch search{database_, submissions};
  Notices notices{database_};
  Snapshots snapshots{database_};
  Outputs outputs{database_, jobs};
  /// What this changes is part of the same commit.
  std::function<void(const std::vector<JobEvent>&)> before_commit;
  std::function<void(const std::vector<JobEvent>&)> on_committed;
};

}  // namespace berth
