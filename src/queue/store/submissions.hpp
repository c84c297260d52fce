#pragma once

#include <map>
#include <memory>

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
  /// The job's own command: with the shell around it if it is a line of a file, and with its index filled in.
  [[nodiscard]] std::vector<std::string> arguments_of(const Job& job);
  void remove_those_without_jobs();
  void forget_cached() { unpacked_.clear(); }

 private:
  Database& database_;
  std::map<JobId, std::shared_ptr<const Submission>> unpacked_;
};

[[nodiscard]] std::vector<std::string> arguments_for(const Command& command,
                                                     std::optional<std::int64_t> index,
                                                     std::string_view line);

}  // namespace berth
