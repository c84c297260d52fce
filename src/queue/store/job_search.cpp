#include "queue/store/job_search.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <cctype>

#include "base/text.hpp"

namespace berth {
namespace {

bool has_wanted_name(const std::string& name, const std::string& pattern) {
  return pattern.empty() || name == pattern || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

// Errors that differ only by their figures, such as a size or a step, have one cause.
std::string without_figures(std::string text) {
  std::erase_if(text, [](unsigned char letter) { return std::isdigit(letter) != 0 || letter == '.'; });
  return text;
}

}  // namespace

void JobSearch::select_members(const Submission& sweep, JobRange members, const SelectJobs& wanted,
                               WantedValues& values, JobRanges& found) {
  const bool needs_params = !wanted.name.empty() || !wanted.params.empty();
  for (auto rows = database_.query("SELECT id, array_index FROM jobs WHERE id BETWEEN ? AND ? ORDER BY id",
                                   {members.first, members.last});
       rows.next();) {
    const auto id = rows.number<JobId>();
    const auto index = rows.number_or_null<std::int64_t>();
    const Params params = needs_params ? sweep.grid.params_of(index) : Params();
    if (values.matches(params) && has_wanted_name(member_name(sweep, params, {id, index}), wanted.name))
      append_job(found, id);
  }
}

Result<JobRanges> JobSearch::select(const SelectJobs& wanted) {
  WantedValues values(wanted.params);
  for (const JobRange& members :
       values.has_numbers_without_text() ? submissions_.overlapping(JobRange()) : JobRanges()) {
    if (values.has_numbers_without_text()) values.note_texts_of(submissions_.get(members.first)->grid);
  }
  JobRanges found;
  Params known;
  for (const JobRange& range : wanted.jobs) {
    for (const JobRange& members : submissions_.overlapping(range)) {
      if (wanted.sweep && !members.contains(*wanted.sweep)) continue;
      const auto sweep = submissions_.get(members.first);
      if (!wanted.group.empty() && sweep->request.extras.group != wanted.group) continue;
      for (Param& param : sweep->grid.params_of(1)) {
        if (find_param(known, param.name) == nullptr) known.push_back(std::move(param));
      }
      select_members(*sweep, {std::max(range.first, members.first), std::min(range.last, members.last)},
                     wanted, values, found);
    }
  }
  for (const Param& condition : wanted.params) {
    if (find_param(known, condition.name) == nullptr)
      return fail(ErrorCode::invalid, "none of these jobs has a parameter {}; `berth jobs` shows theirs",
                  quote(condition.name));
  }
  return found;
}

std::vector<JobGroup> JobSearch::group_errors(const JobRanges& jobs) {
  constexpr size_t kMaxJobsRead = 10'000;
  constexpr size_t kMaxGroups = 5;
  std::map<JobId, std::pair<std::string, std::string>> failures;
  for (auto range = jobs.rbegin(); range != jobs.rend() && failures.size() < kMaxJobsRead; ++range) {
    for (auto rows =
             database_.query("SELECT id, reason, last_error, detail FROM jobs INDEXED BY jobs_by_state "
                             "WHERE state = ? AND id BETWEEN ? AND ? ORDER BY id DESC",
                             {JobState::failed, range->first, range->last});
         failures.size() < kMaxJobsRead && rows.next();) {
      auto& [key, error] = failures[rows.number<JobId>()];
      const Reason reason = Reason::parse(rows.bytes());
      const std::string last_error = rows.bytes();
      error = last_error.empty() ? rows.bytes() : last_error;
      if (reason == Cause::dependency) error = "a job that they wait for did not succeed";
      key = last_error.empty() && (reason == Cause::exit || reason == Cause::signal) ? error
                                                                                     : without_figures(error);
    }
  }
  std::map<std::string, JobGroup> by_key;
  for (const auto& [id, failure] : failures) {
    by_key.try_emplace(failure.first, JobGroup{failure.second}).first->second.add(id);
  }
  std::vector<JobGroup> groups;
  groups.reserve(by_key.size());
  for (auto& [key, group] : by_key) groups.push_back(std::move(group));
  std::ranges::stable_sort(groups, std::greater{}, &JobGroup::count);
  groups.resize(std::min(groups.size(), kMaxGroups));
  return groups;
}

}  // namespace berth
