#pragma once

#include "programs/berth/request_options.hpp"
#include "queue/messages.hpp"
#include "queue/param_file.hpp"

namespace berth {

/// The options of `submit` that give each job of a sweep its own parameters.
class GridOptions {
 public:
  GridOptions(Options& options, Submission& submission);

  /// Once the submission has its command. It makes the grid, and gives the request the size of the largest
  /// job.
  [[nodiscard]] Result<> complete(const RequestOptions& asked, std::vector<std::string>& warnings);

 private:
  [[nodiscard]] std::string text_with_placeholders() const;
  [[nodiscard]] Result<> check_count() const;
  [[nodiscard]] Result<> read_files(std::vector<std::string>& warnings);
  [[nodiscard]] Result<> check_names() const;
  [[nodiscard]] Result<> find_largest_size();

  Submission& submission_;
  Grid& grid_ = submission_.grid;
  /// The files that are still to be read, by their place among the axes.
  std::map<size_t, std::string> files_;
  CommasByColumn commas_;
  std::vector<std::string> warnings_;
};

/// For `--dry-run`: prints a line for each job that would be queued.
[[nodiscard]] Result<> print_members(const Submit& submit);

}  // namespace berth
