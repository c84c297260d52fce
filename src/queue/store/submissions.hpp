#pragma once

#include <map>
#include <memory>

#include "job/learned_peaks.hpp"
#include "os/sqlite/database.hpp"
#include "queue/job.hpp"

namespace berth {

/// The stored submissions. Each goes by the number of its first job.
class Submissions {
 public:
  explicit Submissions(Database& database) : database_(database) {}

  /// Stores it, and returns the numbers that its jobs are to have.
  [[nodiscard]] JobRange add(Token token, const Submission& submission);
  [[nodiscard]] std::optional<JobRange> find_by_token(Token token);
  [[nodiscard]] std::shared_ptr<const Submission> get(JobId first_job);
  [[nodiscard]] JobRange jobs_of(JobId first_job);
  /// The submissions that have any of these jobs.
  [[nodiscard]] std::vector<JobRange> overlapping(JobRange jobs);
  /// The same, but only those with an --on-done command.
  [[nodiscard]] std::vector<JobRange> with_on_done(JobRange jobs);
  /// The newest comes first.
  [[nodiscard]] std::vector<JobRange> latest(size_t count);
  void replace(JobId first_job, const Submission& submission);

  /// The job's own spec: its line of a file or its parameters are filled in, and its amendment is applied.
  [[nodiscard]] JobSpec spec_of(const Job& job);
  [[nodiscard]] SizeKeys size_keys_of(const Job& job);
  /// The lines of those jobs, if they are from a file.
  [[nodiscard]] std::vector<std::string> lines_of(JobRange jobs);

  /// Stores what the amendment `earlier` (or zero) and `later` say together, and returns its id.
  [[nodiscard]] std::uint64_t add_amendment(JobId submission, std::uint64_t earlier, const Amendment& later);
  void remove_those_without_jobs();
  void forget_cached() { unpacked_.clear(); }

 private:
  [[nodiscard]] Amendment amendment(std::uint64_t id);

  Database& database_;
  std::map<JobId, std::shared_ptr<const Submission>> unpacked_;
};

}  // namespace berth
