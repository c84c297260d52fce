#include "programs/berth/job_selection.hpp"

#include "base/text.hpp"
#include "protocol/group.hpp"
#include "queue/grid_text.hpp"

namespace berth {
namespace {

Result<JobStates> parse_states(std::string_view text) {
  JobStates states = 0;
  for (const std::string_view word : split(text, ',')) {
    JobStates named = 0;
    for (const JobState state : each_of(kAnyState))
      named |= to_string(state) == lowercase(trim(word)) ? any_of(state) : 0;
    if (named == 0) {
      return fail(ErrorCode::invalid,
                  "{} is not a state; use queued, held, running, succeeded, failed, cancelled or lost",
                  quote(word));
    }
    states |= named;
  }
  return states;
}

Result<JobId> parse_sweep(std::string_view text) {
  return parse_jobs({std::string(text)}).and_then([&](const JobRanges& jobs) -> Result<JobId> {
    if (jobs.size() == 1) return jobs[0].first;
    return fail(ErrorCode::invalid, "{} is a list; give the number of any one job of the sweep", quote(text));
  });
}

Result<JobRanges> select_jobs(const SelectJobs& select) {
  if (!select.has_conditions()) return select.jobs;
  RunnerLink runner;
  if (!select.group.empty() && !exists(runner.paths().store())) return JobRanges();
  return runner.ask<Selected>(select).map([](Selected found) { return std::move(found.jobs); });
}

}  // namespace

std::string in_group(const std::string& group) { return group.empty() ? "" : " in group " + quote(group); }

JobSelection::JobSelection(Options& options, std::string_view help_for_all, bool has_state) {
  options.flag("all", help_for_all, all_);
  if (has_state)
    options.option("state", "LIST", "only jobs in these states, like failed,lost", states_, parse_states);
  options.option("name", "PATTERN", "only jobs with such a name, like 'm-lr*'",
                 [this](std::string_view text) -> Result<> {
                   wanted_.name = text;
                   return text.empty() ? fail(ErrorCode::invalid,
                                              "the name is empty; give one that `berth jobs` shows")
                                       : Result<>();
                 });
  options.option("param", "NAME=VALUES", "only jobs with one of these values", [this](std::string_view text) {
    return parse_param(text).map([&](const Axis& axis) {
      for (std::uint64_t row = 0; row < axis.rows; ++row) axis.add_params(row, wanted_.params);
    });
  });
  options.option("sweep", "ID", "only the jobs that were submitted together with this one", wanted_.sweep,
                 parse_sweep);
  options.option("group", "NAME", "only the jobs of this group (default without an ID: $BERTH_GROUP)",
                 wanted_.group, parse_group);
}

Result<std::string> JobSelection::group(const std::vector<std::string>& words) const {
  if (words.empty() && !wanted_.sweep) return group_or_inherited(wanted_.group);
  return wanted_.group;
}

Result<JobRanges> JobSelection::find_all() const {
  return group({}).and_then(
      [](std::string name) { return select_jobs({.jobs = {JobRange()}, .group = std::move(name)}); });
}

Result<JobRanges> JobSelection::find(Arguments arguments, const std::vector<std::string>& words) const {
  auto jobs = chosen_jobs(arguments, words, words.empty() ? is_given() : all_ && !lets_all_go_with_ids);
  if (!jobs) return jobs;
  return group(words).and_then([&](std::string name) {
    SelectJobs select = wanted_;
    select.jobs = std::move(*jobs);
    select.group = std::move(name);
    return select_jobs(select);
  });
}

Result<JobRanges> JobSelection::require(Arguments arguments, const std::vector<std::string>& words) const {
  return find(arguments, words).and_then([&](JobRanges jobs) -> Result<JobRanges> {
    if (!jobs.empty() || is_broad(words)) return jobs;
    return fail(ErrorCode::not_found, "no job{} matches, so nothing was done; see `berth jobs --all`",
                in_group(group(words).value_or("")));
  });
}

}  // namespace berth
