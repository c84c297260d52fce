// Changing many jobs at once: what users ask for, and what follows from dependencies.
#include "queue/store/job_store.hpp"

namespace berth {

using Action = ActOnJobs::Action;

std::uint64_t JobStore::apply(const ActOnJobs& act, std::int64_t now_ms) {
  std::uint64_t count = 0;
  for (const JobRange& jobs : act.jobs) count += apply_to(jobs, act, now_ms);
  // Only now, or a job could fail for a dependency that is about to be retried with it.
  for (const JobRange& jobs : act.jobs) {
    if (act.action == Action::cancel) settle_dependants(jobs, now_ms);
    if (act.action == Action::resume || act.action == Action::retry) settle_blocked(jobs, now_ms);
  }
  if (act.action == Action::clean) {
    database_.change(
        "DELETE FROM submissions WHERE NOT EXISTS "
        "(SELECT 1 FROM jobs WHERE jobs.id BETWEEN submissions.id AND last_job)");
    database_.change("DELETE FROM dependencies WHERE submission NOT IN (SELECT id FROM submissions)");
    unpacked_.clear();
  }
  return count;
}

std::uint64_t JobStore::apply_to(JobRange jobs, const ActOnJobs& act, std::int64_t now_ms) {
  const JobStates states = act.states & states_for(act.action) & ~any_of(JobState::running);
  std::uint64_t count = 0;
  if (act.priority) {
    count = database_.change(
        "UPDATE jobs SET priority = ?4 "
        "WHERE id BETWEEN ?1 AND ?2 AND (?3 >> state) & 1 AND slurm_order IS NULL",
        {jobs.first, jobs.last, states, act.priority});
  }
  if (act.size || act.auto_size) {
    count = database_.change(
        "UPDATE jobs SET size = ?4, auto_size = (?4 = 0), size_from = NULL "
        "WHERE id BETWEEN ?1 AND ?2 AND (?3 >> state) & 1 AND slurm_order IS NULL",
        {jobs.first, jobs.last, states, stored_size(act.size)});
  }
  switch (act.action) {
    case Action::change: return count;
    case Action::cancel:
      return database_.change(
          "UPDATE jobs SET state = ?4, ended_ms = ?5, reason = 'cancelled', detail = 'while it waited' "
          "WHERE id BETWEEN ?1 AND ?2 AND (?3 >> state) & 1 AND slurm_order IS NULL",
          {jobs.first, jobs.last, states, JobState::cancelled, now_ms});
    case Action::clean:
      database_.change(
          "UPDATE dependencies SET cleaned_failure = coalesce((SELECT min(id) FROM jobs "
          "WHERE id BETWEEN max(first, ?1) AND min(last, ?2) AND (?3 >> state) & 1 AND ended_ms < ?4), 0) "
          "WHERE NOT on_any_end AND cleaned_failure = 0",
          {jobs.first, jobs.last, states & kUnsuccessful, act.ended_before_ms.value_or(INT64_MAX)});
      return database_.change(
          "DELETE FROM jobs WHERE id BETWEEN ?1 AND ?2 AND (?3 >> state) & 1 AND ended_ms < ?4",
          {jobs.first, jobs.last, states, act.ended_before_ms.value_or(INT64_MAX)});
    case Action::hold:
    case Action::resume:
      return database_.change(
          "UPDATE jobs SET state = ?4 "
          "WHERE id BETWEEN ?1 AND ?2 AND (?3 >> state) & 1 AND slurm_order IS NULL",
          {jobs.first, jobs.last, states, act.action == Action::hold ? JobState::held : JobState::blocked});
    case Action::retry:
      return database_.change(
          "UPDATE jobs SET state = ?4, queued_ms = ?5, retries_used = 0, enlargements = 0, "
          "started_ms = NULL, ended_ms = NULL, exit_code = NULL, granted = NULL, peak = NULL, "
          "devices = NULL, size_from = NULL, reason = NULL, detail = NULL, "
          "size = CASE WHEN auto_size THEN 0 ELSE size END, "
          "slurm_order = slurm_order * 0, slurm_round = slurm_round + 1, slurm_job = NULL "
          "WHERE id BETWEEN ?1 AND ?2 AND (?3 >> state) & 1",
          {jobs.first, jobs.last, states, JobState::blocked, now_ms});
  }
  return 0;
}

std::vector<JobId> JobStore::jobs_to_clean(const ActOnJobs& clean) {
  std::vector<JobId> ids;
  for (const JobRange& jobs : clean.jobs) {
    for (auto rows = database_.query(
             "SELECT id FROM jobs WHERE id BETWEEN ?1 AND ?2 AND (?3 >> state) & 1 AND ended_ms < ?4",
             {jobs.first, jobs.last, clean.states & kFinished, clean.ended_before_ms.value_or(INT64_MAX)});
         rows.next();) {
      ids.push_back(rows.number<JobId>());
    }
  }
  return ids;
}

void JobStore::settle_blocked(JobRange jobs, std::int64_t now_ms) {
  // In order, since a job depends only on earlier ones.
  while (const auto id = first_in(jobs, any_of(JobState::blocked))) {
    const JobRange members = members_of(find(*id).value().job.submission);
    if (settle_submission(members, now_ms) == JobState::failed) settle_dependants(members, now_ms);
    jobs.first = members.last + 1;
  }
}

bool JobStore::settle_dependants(JobRange ended, std::int64_t now_ms) {
  bool has_queued = false;
  for (JobRanges news{ended}; !news.empty();) {
    const JobRange jobs = news.back();
    news.pop_back();
    std::vector<JobId> dependants;
    for (auto rows =
             database_.query("SELECT DISTINCT submission FROM dependencies INDEXED BY pending_dependencies "
                             "WHERE pending AND last >= ? AND first <= ?",
                             {jobs.first, jobs.last});
         rows.next();) {
      dependants.push_back(rows.number<JobId>());
    }
    for (const JobId submission : dependants) {
      const JobRange members = members_of(submission);
      const JobState state = settle_submission(members, now_ms);
      if (state == JobState::failed) news.push_back(members);
      has_queued = has_queued || state == JobState::queued;
    }
  }
  return has_queued;
}

JobRange JobStore::members_of(JobId submission) {
  return {
      submission,
      database_.number("SELECT last_job FROM submissions WHERE id = ?", {submission}).value_or(submission)};
}

std::vector<Dependency> JobStore::dependencies_of(JobId submission) {
  std::vector<Dependency> dependencies;
  for (auto rows = database_.query(
           "SELECT first, last, on_any_end, cleaned_failure FROM dependencies WHERE submission = ?",
           {submission});
       rows.next();) {
    dependencies.push_back(
        {{rows.number<JobId>(), rows.number<JobId>()}, rows.number<bool>(), rows.number<JobId>()});
  }
  return dependencies;
}

std::optional<std::string> JobStore::why_unmet(const Dependency& after) {
  if (after.cleaned_failure != 0)
    return formatted("its dependency, job {}, did not succeed and has been cleaned", after.cleaned_failure);
  const auto culprit = after.on_any_end ? std::nullopt : first_in(after.jobs, kUnsuccessful);
  if (!culprit) return std::nullopt;
  const JobState state = find(*culprit).value().job.state;
  return formatted("its dependency, job {}, {}{}", *culprit, state == JobState::failed ? "" : "was ",
                   to_string(state));
}

JobState JobStore::settle_submission(JobRange members, std::int64_t now_ms) {
  // Slurm has to be told, so SlurmJobs sees to these.
  if (database_.number("SELECT 1 FROM submissions WHERE id = ? AND slurm_folder IS NOT NULL",
                       {members.first}))
    return JobState::blocked;
  JobState state = JobState::queued;
  for (const Dependency& after : dependencies_of(members.first)) {
    if (const auto why = why_unmet(after)) {
      database_.change(
          "UPDATE jobs SET state = ?4, ended_ms = ?5, reason = 'dependency', detail = ?6 "
          "WHERE id BETWEEN ?1 AND ?2 AND (?3 >> state) & 1",
          {members.first, members.last, any_of(JobState::blocked, JobState::held), JobState::failed, now_ms,
           *why});
      state = JobState::failed;
      break;
    }
    if (first_in(after.jobs, kUnfinished)) state = JobState::blocked;
  }
  database_.change("UPDATE dependencies SET pending = ?2 WHERE submission = ?1 AND pending != ?2",
                   {members.first, state == JobState::blocked});
  if (state == JobState::queued) {
    database_.change("UPDATE jobs SET state = ?3, ready_ms = ?5 WHERE state = ?4 AND id BETWEEN ?1 AND ?2",
                     {members.first, members.last, JobState::queued, JobState::blocked, now_ms});
  }
  return state;
}

}  // namespace berth
