#pragma once

#include "programs/berth/job_choice.hpp"

namespace berth {

/// " in group 'ci'", or nothing for no group.
[[nodiscard]] std::string in_group(const std::string& group);

/// The options with which `jobs`, and every command that works on several jobs, say which jobs they mean.
/// BERTH_GROUP counts as `--group` unless the jobs are named by their numbers.
class JobSelection {
 public:
  /// A command that waits for jobs has no `--state`, since theirs will change.
  JobSelection(Options& options, std::string_view help_for_all, bool has_state = true);

  /// Whether any of these options was given, which makes an ID unnecessary.
  [[nodiscard]] bool is_given() const { return all_ || states_ || wanted_.has_conditions(); }
  [[nodiscard]] bool says_more_than_group() const { return all_ || states_ || !is_broad({}); }
  [[nodiscard]] bool names_states() const { return states_.has_value(); }
  [[nodiscard]] JobStates states() const { return states_.value_or(kAnyState); }
  void keep_only(JobStates states) { states_ = this->states() & states; }
  /// The jobs that `words` name, or all jobs, as far as they meet the conditions. It leaves their states to
  /// the caller. It is empty if no job meets them.
  [[nodiscard]] Result<JobRanges> find(Arguments arguments, const std::vector<std::string>& words) const;
  /// The same, but it fails if no job meets them. A group with no jobs is no mistake, and nor is an empty
  /// queue.
  [[nodiscard]] Result<JobRanges> require(Arguments arguments, const std::vector<std::string>& words) const;
  /// All the jobs of the group that is set, or all jobs if none is.
  [[nodiscard]] Result<JobRanges> find_all() const;
  /// The group to which the choice is limited, or empty.
  [[nodiscard]] Result<std::string> group(const std::vector<std::string>& words) const;
  /// It takes every job, or every job of a group.
  [[nodiscard]] bool is_broad(const std::vector<std::string>& words) const {
    return words.empty() && wanted_.name.empty() && !wanted_.sweep && wanted_.params.empty();
  }

  /// For a listing, where --all only says that no row is to be left out.
  bool lets_all_go_with_ids = false;

 private:
  bool all_ = false;
  std::optional<JobStates> states_;
  SelectJobs wanted_;
};

}  // namespace berth
