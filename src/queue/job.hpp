#pragma once

#include <array>
#include <functional>

#include "base/names.hpp"
#include "job/attempt.hpp"
#include "job/command.hpp"
#include "job/grid.hpp"
#include "job/job_spec.hpp"
#include "job/option_table.hpp"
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
  [[nodiscard]] bool contains(JobId job) const { return first <= job && job <= last; }
  bool operator==(const JobRange&) const = default;
};
using JobRanges = std::vector<JobRange>;

/// `7`, or `7-106`.
[[nodiscard]] std::string format_jobs(JobRange jobs);
/// Appends a job that comes after all of them.
void append_job(JobRanges& jobs, JobId job);
/// Numbers and ranges, apart or with commas between them. The result is in order, and holds no job twice.
[[nodiscard]] Result<JobRanges> parse_jobs(const std::vector<std::string>& words);

/// Jobs that have something in common, such as an error.
struct JobGroup {
  std::string trait;
  std::uint64_t count = 0;
  /// The first few.
  JobRanges jobs;

  /// The job must come after all the others.
  void add(JobId job);
  /// `1-4,7`, with `,...` after it if there are more.
  [[nodiscard]] std::string numbers() const;
};

/// A sweep whose jobs did not all run the same code.
struct MixedCode {
  /// How many versions they ran, and the first few of those.
  std::uint64_t count = 0;
  std::vector<JobGroup> versions;

  /// "the jobs of one sweep ran different code: 1-4 ran 3f2a9c1d7e4b; 5-8 ran 3f2a9c1d7e4b+9c41e07a"
  [[nodiscard]] std::string describe() const;
};

constexpr size_t kJobStateCount = kNames<JobState>.size();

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
constexpr JobStates kAnyState = kUnfinished | kFinished;

[[nodiscard]] constexpr bool is_in(JobState state, JobStates states) { return (any_of(state) & states) != 0; }
[[nodiscard]] std::vector<JobState> each_of(JobStates states);

/// How many jobs are in each state.
struct Tally {
  std::vector<std::uint64_t> counts = std::vector<std::uint64_t>(kJobStateCount);

  [[nodiscard]] std::uint64_t of(JobStates states) const;
  [[nodiscard]] std::uint64_t& operator[](JobState state) { return counts.at(static_cast<size_t>(state)); }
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
  /// For --after-each: a job waits only for the one among them that has its own index.
  bool is_paired = false;
};

/// What one `berth submit` says: all that its jobs have in common. Its command has no arguments if each job
/// is a line for the shell.
struct Submission : JobSpec {
  /// Empty for a single job.
  std::vector<IndexRun> array;
  /// Empty unless its jobs have parameters. Their indices are then 1 and up.
  Grid grid;
  /// A shell command to run when all of its jobs have ended.
  std::string on_done;
  /// How many may run at once; zero for any number.
  std::uint32_t at_once = 0;

  std::vector<Dependency> after;
  /// Empty unless its jobs go to Slurm; then the slurm::Folder that the nodes run them from.
  std::string slurm_folder;
  /// Its jobs start no earlier than this, since 1970.
  std::int64_t not_before_ms = 0;
  /// The store could not read it back, so the other fields are empty.
  bool is_damaged = false;

  [[nodiscard]] std::uint64_t job_count() const;
};

/// Calls `visit` with the index of each of the submission's jobs in turn, until that fails.
[[nodiscard]] Result<> for_each_index(const Submission& submission,
                                      const std::function<Result<>(std::optional<std::int64_t>)>& visit);

/// One member's command: with the shell around it if it is a line of a file, and with its placeholders filled
/// in.
[[nodiscard]] std::vector<std::string> arguments_for(const Submission& sweep, MemberPlace place,
                                                     std::string_view line);

/// When a job will probably run. The times count from the moment of the estimate, and may be negative.
struct Estimate {
  /// Of the first and of the last job of a row.
  std::int64_t first_start_ms = 0;
  std::int64_t last_start_ms = 0;
  std::optional<std::int64_t> length_ms;
};

/// `train.py[7]`
[[nodiscard]] std::string display_name(const std::string& name, std::optional<std::int64_t> index);

/// A submitted job, as the store has it. Its `size` is what it asks for next, or last asked for.
struct Job : Progress {
  JobId id = 0;
  /// The first job of its submission.
  JobId submission = 0;
  std::string name;
  /// Empty unless it is part of a sweep.
  std::optional<std::int64_t> index;
  JobState state = JobState::queued;
  int priority = 0;
  std::uint32_t gpus = 1;
  Bytes ram_bytes = 0;
  /// Since 1970.
  std::int64_t queued_ms = 0;
  bool in_slurm = false;
  /// Like `41_7`; empty until Slurm is known to have it.
  std::string slurm_job;
  /// Which amendment applies to it, or zero.
  std::uint64_t amendment = 0;
};

struct EndedAttempt : Attempt {
  /// From 1.
  std::uint32_t number = 0;
  JobState state = JobState::failed;
};

/// A row of a listing: one job, or the first of several that never started and differ only by their index.
/// For an unfinished job, the reason in `latest` says why it waits.
struct ListedJob : Job {
  JobId last_id = id;
  std::int64_t index_step = 0;
  /// For a job that waits or runs again: why its last attempt did not succeed.
  std::string last_failure;
  /// Those that `latest` does not describe.
  std::vector<EndedAttempt> earlier_attempts;
  Params params;
  std::vector<std::string> command;
  /// Its name has placeholders in it, and so needs no index.
  bool has_own_name = false;
  bool is_line_of_file = false;
  ScriptStamp script;
  std::optional<Estimate> estimate;
  std::string group;

  [[nodiscard]] JobRange ids() const { return {id, last_id}; }
  /// The detail of its reason, followed by `last_failure`.
  [[nodiscard]] std::string whole_detail() const;
};

}  // namespace berth
