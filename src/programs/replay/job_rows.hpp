#pragma once

#include <map>

#include "programs/replay/row.hpp"
#include "programs/replay/workload.hpp"

namespace berth::replay {

/// Turns the rows of one trace into jobs, and counts the rows that are none.
class JobRows {
 public:
  explicit JobRows(Format format) : format_(format) {}

  /// Empty for a row that is left out. A bad value becomes the row's error.
  [[nodiscard]] std::optional<Job> read(Row& row);
  /// What was left out or assumed so far.
  [[nodiscard]] std::vector<std::string> notes() const;

 private:
  Job read_own(Row& row);
  std::optional<Job> read_gpu_count(Row& row);
  std::optional<Job> read_sacct(Row& row);
  std::nullopt_t leave_out(std::string_view what);
  Duration read_arrival(Row& row, Field field);
  Uid uid_of(std::string_view user);

  Format format_;
  std::optional<bool> has_dates_;
  bool has_shards_ = false;
  std::map<std::string, Uid> named_;
  std::map<std::string_view, size_t> left_out_;
};

}  // namespace berth::replay
