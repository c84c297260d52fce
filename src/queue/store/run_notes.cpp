#include "queue/store/run_notes.hpp"

#include <algorithm>
#include <map>
#include <set>

namespace berth {
namespace {

constexpr size_t kMaxSweepsLookedAt = 1000;
constexpr size_t kMaxSweepsNoted = 5;
constexpr size_t kMaxGroupsNoted = 8;
constexpr size_t kMaxAttemptsRead = 10'000;

bool is_chosen(const JobRanges& jobs, JobId job) {
  const auto range = std::ranges::lower_bound(jobs, job, {}, &JobRange::last);
  return range != jobs.end() && range->contains(job);
}

std::vector<JobGroup> in_order_of_jobs(std::map<std::string, JobGroup> by_key) {
  std::vector<JobGroup> groups;
  groups.reserve(by_key.size());
  for (auto& [key, group] : by_key) groups.push_back(std::move(group));
  std::ranges::stable_sort(groups, {}, [](const JobGroup& group) { return group.jobs[0].first; });
  groups.resize(std::min(groups.size(), kMaxGroupsNoted));
  return groups;
}

MixedCode versions_in(Database& database, JobId submission, const JobRanges& jobs) {
  std::map<std::string, JobGroup> by_code;
  for (auto rows = database.query("SELECT id, code FROM jobs INDEXED BY ran_code WHERE submission = ? AND "
                                  "code > x'' ORDER BY code, id",
                                  {submission});
       rows.next();) {
    const auto id = rows.number<JobId>();
    const std::string code = rows.bytes();
    if (is_chosen(jobs, id)) by_code.try_emplace(code, JobGroup{code}).first->second.add(id);
  }
  const size_t count = by_code.size();
  return {count, in_order_of_jobs(std::move(by_code))};
}

std::string why_it_ran_again(std::optional<JobState> state, Reason reason, const std::string& detail) {
  // Only the end of a job's last attempt in Slurm is reported.
  if (!state) return "being requeued in Slurm";
  if (state == JobState::succeeded) return "succeeding, by `retry --again`";
  if (state == JobState::cancelled) return "being cancelled";
  if (state == JobState::lost) return "being lost";
  if (reason == Cause::preempted) return "being preempted";
  if (reason == Cause::out_of_memory) return "running out of memory";
  if (reason == Cause::time_limit) return "reaching the time limit";
  return "failing with " +
         (reason == Cause::exit || reason == Cause::signal ? detail : std::string(to_string(reason)));
}

}  // namespace

std::vector<MixedCode> find_mixed_code(Database& database, const JobRanges& jobs) {
  std::vector<MixedCode> found;
  if (jobs.empty()) return found;
  const JobId first =
      database.number("SELECT max(id) FROM submissions WHERE id <= ?", {jobs.front().first}).value_or(0);
  JobId last = jobs.back().last;
  for (size_t looks = 0; looks < kMaxSweepsLookedAt && found.size() < kMaxSweepsNoted; ++looks) {
    const auto submission = database.number(
        "SELECT max(submission) FROM jobs INDEXED BY ran_code WHERE submission BETWEEN ? AND ? AND code > "
        "x''",
        {first, last});
    if (!submission) break;
    last = *submission - 1;
    // The index answers this without a look at each job.
    if (database.number(
            "SELECT (SELECT min(code) FROM jobs INDEXED BY ran_code WHERE submission = ?1 AND code > x'') = "
            "(SELECT max(code) FROM jobs INDEXED BY ran_code WHERE submission = ?1 AND code > x'')",
            {*submission}) == 1U)
      continue;
    if (MixedCode mixed = versions_in(database, *submission, jobs); mixed.count > 1)
      found.insert(found.begin(), std::move(mixed));
  }
  return found;
}

std::vector<JobGroup> find_reruns(Database& database, const JobRanges& jobs) {
  std::set<std::pair<JobId, std::string>> reruns;
  size_t count = 0;
  // NOLINTNEXTLINE(modernize-loop-convert): clang 14 cannot compile std::views
  for (auto range = jobs.rbegin(); range != jobs.rend(); ++range) {
    for (auto rows = database.query(
             "SELECT id, earlier.state, earlier.reason, earlier.detail FROM jobs INDEXED BY ran_again "
             "LEFT JOIN ended_attempts AS earlier ON job = id AND number < attempts "
             "WHERE attempts > 1 AND id BETWEEN ? AND ? ORDER BY id DESC",
             {range->first, range->last});
         count < kMaxAttemptsRead && rows.next(); ++count) {
      const auto id = rows.number<JobId>();
      const auto state = rows.number_or_null<JobState>();
      const Reason reason = Reason::parse(rows.bytes());
      reruns.emplace(id, why_it_ran_again(state, reason, rows.bytes()));
    }
  }
  std::map<std::string, JobGroup> by_cause;
  for (const auto& [id, why] : reruns) by_cause.try_emplace(why, JobGroup{why}).first->second.add(id);
  return in_order_of_jobs(std::move(by_cause));
}

}  // namespace berth
