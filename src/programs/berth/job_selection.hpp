#pragma once

#include "programs/berth/job_choice.hpp"

namespace berth {

/// The options with which `jobs`, and every command that works on several jobs, say which jobs they mean.
class JobSelection {
 public:
  /// A command that waits for jobs has no `--state`, since theirs will change.
  JobSelection(Options& options, std::string_view help_for_all, bool has_state = true);

  /// Whether any of these options was given, which makes an ID unnecessary.
  [[nodiscard]] bool is_given() const { return all_ || states_ || wanted_.has_conditions(); }
  [[nodiscard]] bool names_states() const { return states_.has_value(); }
  [[nodiscard]] JobStates states() const { return states_.value_or(kAnyState); }
  void keep_only(JobStates states) { states_ = this->states() & states; }
  /// The jobs that `words` name, or all jobs, as far as they meet the conditions. It leaves their states to
  /// the caller. It is empty if no job meets them.
  [[nodiscard]] Result<JobRanges> find(Arguments arguments, const std::vector<std::string>& words) const;
  /// The same, but it fails if no job meets them.
  [[nodiscard]] Result<JobRanges> require(Arguments arguments, const std::vector<std::string>& words) const;

  /// For a listing, where --all only says that no row is to be left out.
  bool lets_all_go_with_ids = false;

 private:
  bool all_ = false;
  std::optional<JobStates> states_;
  SelectJobs wanted_;
};

}  // namespace berth
