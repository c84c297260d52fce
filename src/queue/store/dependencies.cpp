#include "queue/store/dependencies.hpp"

#include <set>

#include "base/format.hpp"

namespace berth {

void Dependencies::add(JobId submission, const std::vector<Dependency>& dependencies) {
  for (const Dependency& after : dependencies)
    database_.change("INSERT INTO dependencies VALUES (?, ?, ?, ?, 0, 0)",
                     {submission, after.jobs.first, after.jobs.last, after.on_any_end});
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

bool Dependencies::settle_submission(JobRange members) {
  // Slurm has to be told, so SlurmJobs sees to these.
  if (database_.number("SELECT 1 FROM submissions WHERE id = ? AND slurm_folder IS NOT NULL",
                       {members.first}))
    return false;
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
    transitions_.end({members, any_of(JobState::blocked, JobState::held)}, JobState::failed,
                     Cause::dependency, *failure);
    return true;
  }
  for (const std::int64_t row : pending)
    database_.change("UPDATE dependencies SET pending = 1 WHERE rowid = ?", {row});
  if (pending.empty()) transitions_.move({members, any_of(JobState::blocked)}, JobState::queued);
  return false;
}

void Dependencies::settle_blocked(JobRange jobs) {
  // In order, since a job depends only on earlier ones.
  while (const auto id = jobs_.first_in(jobs, any_of(JobState::blocked))) {
    const JobRange members = submissions_.jobs_of(jobs_.get(*id).job.submission);
    if (settle_submission(members)) settle_dependants(members);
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
    if (!database_.number("SELECT 1 FROM dependencies INDEXED BY pending_of WHERE pending AND submission = ?",
                          {submission}))
      decided.insert(submission);
  }
  return {decided.begin(), decided.end()};
}

void Dependencies::settle_dependants(JobRange ended) {
  for (JobRanges news{ended}; !news.empty();) {
    const JobRange jobs = news.back();
    news.pop_back();
    for (const JobId submission : decided_by(jobs)) {
      if (const JobRange members = submissions_.jobs_of(submission); settle_submission(members))
        news.push_back(members);
    }
  }
}

void Dependencies::note_removal(const Transitions::Selection& selection, std::int64_t ended_before_ms) {
  database_.change(
      "UPDATE dependencies SET cleaned_failure = coalesce((SELECT min(id) FROM jobs "
      "WHERE id BETWEEN max(first, ?1) AND min(last, ?2) AND (?3 >> state) & 1 AND ended_ms < ?4), 0) "
      "WHERE NOT on_any_end AND cleaned_failure = 0",
      {selection.jobs.first, selection.jobs.last, selection.states & kUnsuccessful, ended_before_ms});
}

void Dependencies::remove_those_without_submission() {
  database_.change("DELETE FROM dependencies WHERE submission NOT IN (SELECT id FROM submissions)");
}

}  // namespace berth
