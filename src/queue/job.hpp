#pragma once

#include <array>

#include "job/command.hpp"
#include "os/job_limits.hpp"

namespace berth {

/// A submitted job's number. Never reused.
using JobId = std::uint64_t;
constexpr JobId kHighestJobId = JobId{1} << 53U;
constexpr std::uint64_t kMaxJobsPerSubmission = 1'000'000;

struct JobRange {
  JobId first = 1;
  JobId last = kHighestJobId;

  [[nodiscard]] std::uint64_t count() const { return last - first + 1; }
  bool operator==(const JobRange&) const = default;
};
using JobRanges = std::vector<JobRange>;

/// `7`, or `7-106`.
[[nodiscard]] std::string format_jobs(JobRange jobs);
/// Numbers and ranges, apart or with commas between them. The result is in order, and holds no job twice.
[[nodiscard]] Result<JobRanges> parse_jobs(const std::vector<std::string>& words);

/// Stored by number, so only ever added to.
enum class JobState : std::uint8_t {
  queued,
  /// It waits for other jobs, or in Slurm. Users see it as queued.
  blocked,
  held,
  running,
  succeeded,
  failed,
  cancelled,
  /// Nobody saw it end.
  lost,
};
constexpr size_t kJobStateCount = 8;
[[nodiscard]] std::string_view to_string(JobState state);

/// A bit for each JobState.
using JobStates = std::uint32_t;
template <typename... States>
[[nodiscard]] constexpr JobStates any_of(States... states) {
  return ((1U << static_cast<unsigned>(states)) | ...);
}
constexpr JobStates kUnstarted = any_of(JobState::queued, JobState::blocked, JobState::held);
constexpr JobStates kUnfinished = kUnstarted | any_of(JobState::running);
constexpr JobStates kUnsuccessful = any_of(JobState::failed, JobState::cancelled, JobState::lost);
constexpr JobStates kFinished = kUnsuccessful | any_of(JobState::succeeded);

/// How many jobs are in each state.
struct Tally {
  std::vector<std::uint64_t> counts = std::vector<std::uint64_t>(kJobStateCount);

  [[nodiscard]] std::uint64_t of(JobStates states) const;
  /// "2 running, 96 queued, 2 succeeded"
  [[nodiscard]] std::string describe() const;
  bool operator==(const Tally&) const = default;
};

/// The indices `first`, `first + step`, and so on.
struct IndexRun {
  std::int64_t first = 0;
  std::int64_t step = 1;
  std::uint64_t count = 1;
};

struct Dependency {
  JobRange jobs;
  /// Else they must succeed.
  bool on_any_end = false;
  /// In the store: one of them that did not succeed, and has been cleaned.
  JobId cleaned_failure = 0;
};

/// What one `berth submit` says: all that its jobs have in common.
struct Submission {
  Acquire request;
  bool auto_size = false;
  /// For `auto_size`: whose learned peak it uses.
  std::uint64_t command_key = 0;
  /// Its program is looked for when a job starts. It has no arguments if each job is a line for the shell.
  Command command;
  std::string folder;
  std::vector<std::string> environment;
  std::uint32_t umask = 022;
  JobLimits limits;
  /// Empty for a single job.
  std::vector<IndexRun> array;
  /// How many may run at once; zero for any number.
  std::uint32_t at_once = 0;
  std::uint32_t retries = 0;
  std::vector<Dependency> after;
  /// Empty unless its jobs go to Slurm; then the slurm::Folder that the nodes run them from.
  std::string slurm_folder;

  [[nodiscard]] std::uint64_t job_count() const;
};

/// `train.py[7]`
[[nodiscard]] std::string display_name(const std::string& name, std::optional<std::int64_t> index);

/// A job as it is listed; or several in a row that never started, and differ only by their index.
struct Job {
  JobRange ids;
  /// The first job of its submission.
  JobId submission = 0;
  std::string name;
  /// Of the first; empty unless it is part of a sweep.
  std::optional<std::int64_t> index;
  std::int64_t index_step = 0;
  JobState state = JobState::queued;
  int priority = 0;
  /// What it asks for next, or last asked for. Empty in the store where that is to be learned.
  std::optional<Size> size;
  /// How that was chosen, as "word: explanation"; empty for the size that the user gave.
  std::string size_from;
  bool auto_size = false;
  std::uint32_t gpus = 1;
  Bytes ram_bytes = 0;
  std::uint32_t attempts = 0;
  /// Since 1970.
  std::int64_t queued_ms = 0;
  std::optional<std::int64_t> started_ms;
  std::optional<std::int64_t> ended_ms;
  std::optional<int> exit_code;
  /// On each device.
  std::optional<Bytes> granted_bytes;
  std::optional<Bytes> peak_bytes;
  std::string devices;
  /// Why it waits or did not succeed: one word for scripts, and a line for people.
  std::string reason;
  std::string detail;
  bool in_slurm = false;
  /// Like `41_7`; empty until Slurm is known to have it.
  std::string slurm_job;
};

}  // namespace berth
