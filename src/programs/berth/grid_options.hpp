#pragma once

#include "programs/berth/request_options.hpp"
#include "queue/messages.hpp"

namespace berth {

/// The options of `submit` that give each job of a sweep its own parameters and its own log.
class GridOptions {
 public:
  GridOptions(Options& options, Submission& submission);

  /// Once the submission has its command. It makes the grid, and gives the request the size of the largest
  /// job.
  [[nodiscard]] Result<> complete(const RequestOptions& asked, std::vector<std::string>& warnings);
  /// Once the submission has its folder and all its indices.
  [[nodiscard]] Result<> check_outputs_differ() const;

 private:
  [[nodiscard]] std::vector<std::string> placeholders() const;
  [[nodiscard]] Result<> read_files(std::vector<std::string>& warnings);
  [[nodiscard]] Result<> check_names(const RequestOptions& asked, std::vector<std::string>& warnings) const;
  [[nodiscard]] Result<> find_largest_size();

  Submission& submission_;
  Grid& grid_ = submission_.grid;
  /// The files that are still to be read, by their place among the axes.
  std::map<size_t, std::string> files_;
};

/// Calls `visit` with the index of each of the submission's jobs in turn, until that fails.
[[nodiscard]] Result<> for_each_index(const Submission& submission,
                                      const std::function<Result<>(std::optional<std::int64_t>)>& visit);
/// For `--dry-run`: prints a line for each job that would be queued.
[[nodiscard]] Result<> print_members(const Submit& submit);

}  // namespace berth
