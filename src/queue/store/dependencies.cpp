#include "queue/store/dependencies.hpp"

#include <algorithm>
#include <iterator>
#include <set>
#include <utility>

#include "base/format.hpp"
#include "base/text.hpp"

namespace berth {
namespace {

// A job whose failure ends in these words is not queued again with its dependency, which would undo the hold.
constexpr const char* kWhileHeld = ", while this job was held";

// A grid's index is a job's place in it, so two grids pair up wrongly if their options are in another order.
Result<> check_values_agree(const Params& own, const Params& partners, JobId partner) {
  for (const auto& [name, value] : own) {
    for (const auto& [its_name, its_value] : partners) {
      if (lowercase(name) != lowercase(its_name) || value == its_value) continue;
      return fail(
          ErrorCode::invalid,
          "--after-each would pair a job whose {} is {} with job {}, where it is {}; give both sweeps "
          "the same values in the same order, or use another name for the parameter",
          name, quote(value), partner, quote(its_value));
    }
  }
  return {};
}

}  // namespace

Result<> Dependencies::set(JobRange members, const std::vector<Dependency>& dependencies) {
  database_.change("DELETE FROM dependencies WHERE submission = ?", {members.first});
  database_.change("DELETE FROM pairs WHERE job BETWEEN ? AND ?", {members.first, members.last});
  JobRanges paired;
  for (const Dependency& after : dependencies) {
    if (after.is_paired) {
      paired.push_back(after.jobs);
      continue;
    }
    database_.change("INSERT INTO dependencies VALUES (?, ?, ?, ?, 0, 0)",
                     {members.first, after.jobs.first, after.jobs.last, after.on_any_end});
  }
  return paired.empty() ? Result<>() : add_pairs(members, paired);
}

Result<> Dependencies::add_pairs(JobRange members, const JobRanges& needed) {
  const auto for_each_job = [&](JobRange jobs, const auto& visit) -> Result<> {
    for (auto rows = database_.query("SELECT id, array_index, submission FROM jobs WHERE id BETWEEN ? AND ?",
                                     {jobs.first, jobs.last});
         rows.next();) {
      const auto id = rows.number<JobId>();
      const auto index = rows.number_or_null<std::int64_t>();
      if (!index)
        return fail(ErrorCode::invalid,
                    "--after-each pairs the jobs of sweeps, and {} is a single job; use --after",
                    members.contains(id) ? "the one that is to wait" : std::to_string(id));
      if (auto visited = visit(id, *index, rows.number<JobId>()); !visited) return visited;
    }
    return {};
  };
  std::multimap<std::int64_t, std::pair<JobId, std::shared_ptr<const Submission>>> by_index;
  for (const JobRange& jobs : needed) {
    auto listed = for_each_job(jobs, [&](JobId id, std::int64_t index, JobId submission) {
      by_index.emplace(index, std::pair(id, submissions_.get(submission)));
      return Result<>();
    });
    if (!listed) return listed;
  }
  // A smaller grid would wait for only some of the runs that share its values.
  if (const Grid& grid = submissions_.get(members.first)->grid;
      !grid.empty() && !by_index.empty() && std::cmp_greater(by_index.rbegin()->first, grid.count()))
    return fail(ErrorCode::invalid,
                "--after-each would pair none of this grid's {} jobs with job {}; give both sweeps the same "
                "values, or "
                "use --after to wait for all",
                grid.count(), by_index.rbegin()->second.first);
  return for_each_job(members, [&](JobId id, std::int64_t index, JobId submission) -> Result<> {
    const auto [first, last] = by_index.equal_range(index);
    if (first == last)
      return fail(
          ErrorCode::invalid,
          "none of the jobs that --after-each names has the index {}; name a whole sweep, like 7-106, that "
          "has each index of this one",
          index);
    const Params own = submissions_.get(submission)->grid.params_of(index);
    for (auto pair = first; pair != last; ++pair) {
      const auto& [partner, its_sweep] = pair->second;
      if (auto agreed = check_values_agree(own, its_sweep->grid.params_of(index), partner); !agreed)
        return agreed;
      database_.change("REPLACE INTO pairs (job, needed) VALUES (?, ?)", {id, partner});
    }
    return {};
  });
}

Result<> Dependencies::check_has_no_circle(JobRange members) {
  std::set<JobId> seen;
  for (JobRanges open{members}; !open.empty();) {
    const JobRange jobs = open.back();
    open.pop_back();
    for (const JobRange& waiting : dependants_of(jobs)) {
      const JobRange others = submissions_.overlapping(waiting).at(0);
      if (others == members)
        return fail(ErrorCode::invalid,
                    "{} would wait for {}, so nothing was changed; name jobs that can end before it",
                    format_jobs(members),
                    jobs == members ? "itself" : format_jobs(jobs) + ", which waits for it in turn");
      if (seen.insert(others.first).second) open.push_back(others);
    }
  }
  return {};
}

std::vector<Dependency> Dependencies::of(JobId submission) {
  std::vector<Dependency> dependencies;
  for (auto rows = database_.query(
           "SELECT first, last, on_any_end, cleaned_failure FROM dependencies WHERE submission = ?",
           {submission});
       rows.next();)
    dependencies.push_back(
        {{rows.number<JobId>(), rows.number<JobId>()}, rows.number<bool>(), rows.number<JobId>()});
  return dependencies;
}

std::optional<std::string> Dependencies::why_unmet(const Dependency& after) {
  if (after.cleaned_failure != 0)
    return formatted("its dependency, job {}, did not succeed and has been cleaned", after.cleaned_failure);
  const auto culprit = after.on_any_end ? std::nullopt : jobs_.first_in(after.jobs, kUnsuccessful);
  if (!culprit) return std::nullopt;
  const JobState state = jobs_.get(*culprit).job.state;
  return formatted("its dependency, job {}, {}{}", *culprit, state == JobState::failed ? "" : "was ",
                   to_string(state));
}

JobRanges Dependencies::awaited_by(JobId submission, JobRange jobs) {
  constexpr size_t kMaxRangesNamed = 100;
  JobRanges awaited;
  for (const Dependency& after : of(submission)) {
    if (jobs_.first_in(after.jobs, kUnfinished)) awaited.push_back(after.jobs);
  }
  for (auto rows = database_.query("SELECT DISTINCT needed FROM pairs JOIN jobs ON id = needed "
                                   "WHERE job BETWEEN ? AND ? AND (? >> state) & 1 ORDER BY needed",
                                   {jobs.first, jobs.last, kUnfinished});
       awaited.size() < kMaxRangesNamed && rows.next();)
    append_job(awaited, rows.number<JobId>());
  return awaited;
}

bool Dependencies::is_for_slurm(JobId submission) {
  return database_.number("SELECT 1 FROM submissions WHERE id = ? AND slurm_folder IS NOT NULL", {submission})
      .has_value();
}

bool Dependencies::has_pending(JobId submission) {
  return database_
      .number("SELECT 1 FROM dependencies INDEXED BY pending_of WHERE pending AND submission = ?",
              {submission})
      .has_value();
}

void Dependencies::fail_waiting(JobRange jobs, const std::string& why) {
  transitions_.end({jobs, any_of(JobState::blocked)}, JobState::failed, Cause::dependency, why);
  transitions_.end({jobs, any_of(JobState::held)}, JobState::failed, Cause::dependency, why + kWhileHeld);
}

JobRanges Dependencies::settle_pairs(JobRange jobs, bool may_queue) {
  constexpr JobStates kWaiting = any_of(JobState::blocked, JobState::held);
  JobRanges ready;
  std::vector<std::pair<JobId, Dependency>> unmet;
  for (auto rows = database_.query(
           "SELECT job, min(CASE WHEN is_cleaned_failure OR (?4 >> other.state) & 1 THEN needed END), "
           "min(CASE WHEN is_cleaned_failure THEN needed END), max((?5 >> other.state) & 1) "
           "FROM pairs CROSS JOIN jobs AS own ON own.id = job LEFT JOIN jobs AS other ON other.id = needed "
           "WHERE job BETWEEN ?1 AND ?2 AND (?3 >> own.state) & 1 GROUP BY job ORDER BY job",
           {jobs.first, jobs.last, kWaiting, kUnsuccessful, kUnfinished});
       rows.next();) {
    const auto id = rows.number<JobId>();
    const auto culprit = rows.number<JobId>();
    const auto cleaned = rows.number<JobId>();
    if (culprit != 0) unmet.push_back({id, {{culprit, culprit}, false, cleaned}});
    if (culprit == 0 && may_queue && !rows.number<bool>()) append_job(ready, id);
  }
  for (const JobRange& run : ready) transitions_.move({run, any_of(JobState::blocked)}, JobState::queued);
  JobRanges failed;
  for (const auto& [id, after] : unmet) {
    fail_waiting({id, id}, why_unmet(after).value_or(""));
    append_job(failed, id);
  }
  return failed;
}

JobRanges Dependencies::settle_submission(JobRange members) {
  // Slurm has to be told, so SlurmJobs sees to these.
  if (is_for_slurm(members.first)) return {};
  std::optional<std::string> failure;
  std::vector<std::int64_t> pending;
  for (auto rows = database_.query(
           "SELECT rowid, first, last, on_any_end, cleaned_failure FROM dependencies WHERE submission = ?",
           {members.first});
       !failure && rows.next();) {
    const auto row = rows.number<std::int64_t>();
    const Dependency after{
        {rows.number<JobId>(), rows.number<JobId>()}, rows.number<bool>(), rows.number<JobId>()};
    failure = why_unmet(after);
    if (jobs_.first_in(after.jobs, kUnfinished)) pending.push_back(row);
  }
  database_.change("UPDATE dependencies SET pending = 0 WHERE submission = ? AND pending", {members.first});
  if (failure) {
    fail_waiting(members, *failure);
    return {members};
  }
  for (const std::int64_t row : pending)
    database_.change("UPDATE dependencies SET pending = 1 WHERE rowid = ?", {row});
  if (database_.number("SELECT 1 FROM pairs WHERE job BETWEEN ? AND ?", {members.first, members.last}))
    return settle_pairs(members, pending.empty());
  if (pending.empty()) transitions_.move({members, any_of(JobState::blocked)}, JobState::queued);
  return {};
}

JobRanges Dependencies::dependants_of(JobRange jobs) {
  JobRanges dependants;
  for (auto rows = database_.query("SELECT DISTINCT id, last_job FROM dependencies JOIN submissions ON id = "
                                   "submission WHERE first <= ?2 AND last >= ?1",
                                   {jobs.first, jobs.last});
       rows.next();)
    dependants.push_back({rows.number<JobId>(), rows.number<JobId>()});
  for (const auto& [submission, runs] : paired_with(jobs))
    dependants.insert(dependants.end(), runs.begin(), runs.end());
  return dependants;
}

std::map<JobId, JobRanges> Dependencies::paired_with(JobRange jobs) {
  std::map<JobId, JobRanges> by_submission;
  for (auto rows = database_.query("SELECT DISTINCT submission, job FROM pairs INDEXED BY pairs_by_needed "
                                   "CROSS JOIN jobs ON id = job WHERE needed BETWEEN ? AND ? ORDER BY job",
                                   {jobs.first, jobs.last});
       rows.next();) {
    JobRanges& runs = by_submission[rows.number<JobId>()];
    append_job(runs, rows.number<JobId>());
  }
  return by_submission;
}

JobRanges Dependencies::failed_for_nothing(JobRange jobs) {
  JobRanges found;
  for (const Dependency& after : of(submissions_.overlapping(jobs).at(0).first)) {
    if (why_unmet(after)) return found;
  }
  for (auto rows = database_.query(
           "SELECT id FROM jobs AS own INDEXED BY jobs_by_state WHERE state = ?3 AND id BETWEEN ?1 AND ?2 "
           "AND reason = ?4 AND NOT instr(detail, ?6) AND NOT EXISTS (SELECT 1 FROM pairs LEFT JOIN jobs AS "
           "other ON other.id = needed "
           "WHERE job = own.id AND (is_cleaned_failure OR (?5 >> other.state) & 1)) ORDER BY id",
           {jobs.first, jobs.last, JobState::failed, to_string(Cause::dependency), kUnsuccessful,
            std::string_view(kWhileHeld)});
       rows.next();)
    append_job(found, rows.number<JobId>());
  return found;
}

JobRanges Dependencies::revive_dependants(JobRanges retried) {
  JobRanges revived;
  std::set<JobId> affected;
  while (!retried.empty()) {
    const JobRange jobs = retried.back();
    retried.pop_back();
    for (const JobRange& waiting : dependants_of(jobs)) {
      affected.insert(submissions_.overlapping(waiting).at(0).first);
      transitions_.move({waiting, any_of(JobState::queued)}, JobState::blocked);
      for (const JobRange& run : failed_for_nothing(waiting)) {
        transitions_.begin_again({run, any_of(JobState::failed), true});
        revived.push_back(run);
        retried.push_back(run);
      }
    }
  }
  // This comes last, or a job could fail for a dependency that is about to begin again.
  for (const JobId submission : affected) settle_blocked(submissions_.jobs_of(submission));
  std::ranges::sort(revived, {}, &JobRange::first);
  return revived;
}

JobRanges Dependencies::succeeded_after(JobRanges jobs) {
  std::set<std::pair<JobId, JobId>> seen;
  std::set<JobId> succeeded;
  while (!jobs.empty()) {
    const JobRange earlier = jobs.back();
    jobs.pop_back();
    for (const JobRange& later : dependants_of(earlier)) {
      if (!seen.emplace(later.first, later.last).second) continue;
      JobRanges found;
      for (auto rows =
               database_.query("SELECT id FROM jobs WHERE state = ? AND id BETWEEN ? AND ? ORDER BY id",
                               {JobState::succeeded, later.first, later.last});
           rows.next();) {
        if (const auto id = rows.number<JobId>(); succeeded.insert(id).second) append_job(found, id);
      }
      jobs.insert(jobs.end(), found.begin(), found.end());
    }
  }
  for (const JobId id : succeeded) append_job(jobs, id);
  return jobs;
}

void Dependencies::settle_blocked(JobRange jobs) {
  while (const auto id = jobs_.first_in(jobs, any_of(JobState::blocked))) {
    const JobRange members = submissions_.jobs_of(jobs_.get(*id).job.submission);
    for (const JobRange& failed : settle_submission(members)) settle_dependants(failed);
    jobs.first = members.last + 1;
  }
}

std::vector<JobId> Dependencies::decided_by(JobRange ended) {
  std::set<JobId> decided;
  std::vector<std::pair<std::int64_t, JobId>> met;
  for (auto rows = database_.query(
           "SELECT rowid, submission, first, last, on_any_end FROM dependencies INDEXED BY pending_on_one "
           "WHERE pending AND first = last AND last BETWEEN ?1 AND ?2 UNION ALL "
           "SELECT rowid, submission, first, last, on_any_end FROM dependencies INDEXED BY pending_on_many "
           "WHERE pending AND first != last AND last >= ?1 AND first <= ?2",
           {ended.first, ended.last});
       rows.next();) {
    const auto row = rows.number<std::int64_t>();
    const auto submission = rows.number<JobId>();
    const Dependency after{{rows.number<JobId>(), rows.number<JobId>()}, rows.number<bool>()};
    if (why_unmet(after)) decided.insert(submission);
    if (!jobs_.first_in(after.jobs, kUnfinished)) met.emplace_back(row, submission);
  }
  for (const auto& [row, submission] : met) {
    database_.change("UPDATE dependencies SET pending = 0 WHERE rowid = ?", {row});
    if (!has_pending(submission)) decided.insert(submission);
  }
  return {decided.begin(), decided.end()};
}

void Dependencies::settle_dependants(JobRange ended) {
  for (JobRanges news{ended}; !news.empty();) {
    const JobRange jobs = news.back();
    news.pop_back();
    for (const JobId submission : decided_by(jobs))
      std::ranges::copy(settle_submission(submissions_.jobs_of(submission)), std::back_inserter(news));
    for (const auto& [submission, runs] : paired_with(jobs)) {
      for (const JobRange& run : runs)
        std::ranges::copy(settle_pairs(run, !has_pending(submission)), std::back_inserter(news));
    }
  }
}

void Dependencies::note_removal(const Transitions::Selection& selection, std::int64_t ended_before_ms) {
  database_.change(
      "UPDATE dependencies SET cleaned_failure = coalesce((SELECT min(id) FROM jobs "
      "WHERE id BETWEEN max(first, ?1) AND min(last, ?2) AND (?3 >> state) & 1 AND ended_ms < ?4), 0) "
      "WHERE NOT on_any_end AND cleaned_failure = 0",
      {selection.jobs.first, selection.jobs.last, selection.states & kUnsuccessful, ended_before_ms});
  database_.change(
      "UPDATE pairs SET is_cleaned_failure = 1 WHERE needed BETWEEN ?1 AND ?2 AND EXISTS "
      "(SELECT 1 FROM jobs WHERE id = needed AND (?3 >> state) & 1 AND ended_ms < ?4)",
      {selection.jobs.first, selection.jobs.last, selection.states & kUnsuccessful, ended_before_ms});
}

void Dependencies::remove_those_without_submission() {
  database_.change("DELETE FROM dependencies WHERE submission NOT IN (SELECT id FROM submissions)");
  database_.change("DELETE FROM pairs WHERE job NOT IN (SELECT id FROM jobs)");
}

}  // namespace berth
