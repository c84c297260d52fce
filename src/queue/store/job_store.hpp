#pragma once

#include <map>

#include "os/sqlite/database.hpp"
#include "queue/messages.hpp"
#include "slurm/follow.hpp"

namespace berth {

/// Queued jobs that ask for the same, so that none could start before an older one.
struct JobLane {
  /// A hash of the rest of the request.
  std::uint64_t shape = 0;
  int priority = 0;
  /// As the store writes a size.
  std::int64_t size = 0;

  auto operator<=>(const JobLane&) const = default;
};

/// All that the store has on one job.
struct StoredJob {
  Job job;
  JobLane lane;
  std::uint32_t retries_used = 0;
  std::uint32_t enlargements = 0;
  /// When it last came to wait for memory alone, if that was after it was queued.
  std::optional<std::int64_t> ready_ms;
};

/// One run of a job: what a later runner needs to follow it.
struct Attempt {
  JobId job = 0;
  std::string boot;
  ProcessId keeper;
  Token token = 0;
  bool has_whole_device = false;
  Time time_limit_ends = kNever;
  Duration kill_grace{};
  std::uint32_t record_slot = 0;
  bool is_cancelled = false;
};

/// The queue on disk, and the only account of it. Changes last once they are committed.
class JobStore {
 public:
  /// Refuses a store of a newer format, and leaves it as it is.
  [[nodiscard]] static Result<JobStore> open(const std::string& path);

  [[nodiscard]] bool has_changes() const { return database_.has_changes(); }
  void commit() { database_.commit(); }
  void roll_back();

  // Submissions.

  [[nodiscard]] std::optional<JobRange> find_submitted(Token token);
  [[nodiscard]] bool has_room_for(std::uint64_t count, std::uint64_t limit);
  /// With dependencies its jobs are blocked, until settle_blocked().
  [[nodiscard]] JobRange add(const Submit& submit, std::int64_t now_ms);
  /// Whether add() may put its jobs in several lanes, as it does when they name different cards.
  [[nodiscard]] static bool may_span_lanes(const Submit& submit);
  [[nodiscard]] std::shared_ptr<const Submission> submission(JobId first_job);

  // One job.

  [[nodiscard]] std::optional<StoredJob> find(JobId id);
  /// With the shell around it, if it is a line of a file.
  [[nodiscard]] std::vector<std::string> arguments_of(const Job& job);
  void save(const StoredJob& stored);

  // Attempts.

  [[nodiscard]] std::vector<Attempt> attempts();
  void save_attempt(const Attempt& attempt);
  void erase_attempt(JobId job);

  // Many jobs. job_store_lists.cpp reads them, and job_store_actions.cpp changes them.

  /// Each with its first job.
  [[nodiscard]] std::map<JobLane, JobId> lanes();
  [[nodiscard]] std::vector<JobId> front_of(const JobLane& lane, size_t count);
  [[nodiscard]] std::optional<JobId> first_in(JobRange jobs, JobStates states);
  [[nodiscard]] JobId first_missing(JobRange jobs);
  [[nodiscard]] Tally tally(const JobRanges& jobs, JobStates states = kUnfinished | kFinished);
  [[nodiscard]] std::vector<Job> list(const ListJobs& wanted);

  /// Does what `act` says to the jobs that are not running, and returns how many it changed.
  std::uint64_t apply(const ActOnJobs& act, std::int64_t now_ms);
  [[nodiscard]] std::vector<JobId> jobs_to_clean(const ActOnJobs& clean);
  /// Queues or fails those of `jobs` that are blocked, if what they depend on has ended.
  void settle_blocked(JobRange jobs, std::int64_t now_ms);
  /// The same for what depends on jobs that have ended. True if that queued any.
  bool settle_dependants(JobRange ended, std::int64_t now_ms);
  [[nodiscard]] std::vector<Dependency> dependencies_of(JobId submission);
  /// Empty unless it can never be met.
  [[nodiscard]] std::optional<std::string> why_unmet(const Dependency& after);

  // Jobs in Slurm, in job_store_slurm.cpp. The maps are by submission.

  [[nodiscard]] std::map<JobId, std::string> slurm_folders();
  [[nodiscard]] bool has_unfinished_slurm_jobs();
  /// Of the unfinished ones, without their dependencies.
  [[nodiscard]] std::map<JobId, slurm::Brief> slurm_briefs();
  [[nodiscard]] std::vector<JobId> slurm_jobs(const JobRanges& jobs, JobStates states);
  /// Keeps a cancel, hold or resume until Slurm has been told. Returns the jobs that it is for.
  std::vector<JobId> give_slurm_order(const ActOnJobs& act);
  /// It is unfinished, and has not been retried since.
  [[nodiscard]] bool is_current(const slurm::Member& member);
  void save_slurm_news(const slurm::MemberNews& news);

 private:
  /// Bytes; a share as a negative number; or zero, for one that is to be learned.
  [[nodiscard]] static std::int64_t stored_size(std::optional<Size> size);
  [[nodiscard]] static std::optional<Size> size_from_store(std::int64_t size);

  explicit JobStore(const std::string& path) : database_(path) {}
  void extend_over_alike(Job& job, JobRange within, bool downwards);
  std::uint64_t apply_to(JobRange jobs, const ActOnJobs& act, std::int64_t now_ms);
  [[nodiscard]] std::optional<JobId> last_in(JobRange jobs, JobStates states);
  [[nodiscard]] JobRange members_of(JobId submission);
  /// Returns what became of those that were blocked.
  JobState settle_submission(JobRange members, std::int64_t now_ms);

  Database database_;
  std::map<JobId, std::shared_ptr<const Submission>> unpacked_;
};

}  // namespace berth
