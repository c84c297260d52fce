#include "queue/store/job_store.hpp"

#include <sys/stat.h>

#include <cstdio>

#include "base/text.hpp"
#include "os/file.hpp"
#include "queue/store/migrations.hpp"

namespace berth {

namespace {

QueueClock stored_clock(Database& database) {
  const std::string boot = boot_id();
  auto rows = database.query(
      "SELECT latest_arrival_ms, CASE clock_boot WHEN ? THEN clock_zero_ns END FROM counter", {boot});
  if (!rows.next()) database.report_damage("it has no counter");
  const auto latest_ms = rows.number<std::int64_t>();
  const auto zero = rows.number_or_null<Duration>();
  return {latest_ms, zero ? std::optional(Time(*zero)) : std::nullopt};
}

}  // namespace

Result<> JobStore::create(const std::string& path, JobId first_job) {
  const std::string draft = path + ".new";
  for (const char* suffix : {"", "-wal"}) std::remove((draft + suffix).c_str());
  const auto made = open(draft).map([&](std::unique_ptr<JobStore> store) {
    store->database_.change("UPDATE counter SET next_job = ?", {first_job});
    store->commit();
  });
  if (!made) return fail(made.error());
  // The log of a store that was moved away would be taken for this one's.
  std::rename((path + "-wal").c_str(), (path + "-wal.old").c_str());
  return std::rename(draft.c_str(), path.c_str()) == 0 ? Result<>()
                                                       : system_failure("make the job store " + path);
}

Result<std::unique_ptr<JobStore>> JobStore::open(const std::string& path) {
  constexpr Database::Wording kWording{
      "use the job store", "restore it from a backup, or move it away to start an empty queue",
      "nothing in it is lost: check the free space (`berth clean` makes some) and permissions there"};
  struct stat file {};
  const bool is_empty = stat(path.c_str(), &file) == 0 && file.st_size == 0;
  try {
    Database database(path, kWording);
    if (is_empty) database.report_damage("it has been cut to 0 bytes");
    const size_t format = database.migrate(
        "PRAGMA synchronous = FULL; PRAGMA temp_store = MEMORY; PRAGMA journal_size_limit = 8388608; "
        "PRAGMA secure_delete = ON",
        kJobMigrations);
    if (format <= kJobMigrations.size()) return std::make_unique<JobStore>(std::move(database));
    return fail(
        ErrorCode::invalid,
        "the job store {} is of format {}, from a newer berth; use that version, which has all its jobs",
        path, format);
  } catch (const StoreFailure& failure) {
    return fail(ErrorCode::system, "{}", failure.what());
  }
}

JobStore::JobStore(Database database) : database_(std::move(database)), clock(stored_clock(database_)) {}

void JobStore::commit() {
  if (!has_changes()) return;
  if (before_commit) before_commit(transitions.uncommitted_events());
  database_.commit();
  const std::vector<JobEvent> events = transitions.take_events();
  if (on_committed) on_committed(events);
}

void JobStore::roll_back() {
  database_.roll_back();
  submissions.forget_cached();
  jobs.forget_cached();
  std::ignore = transitions.take_events();
}

Result<JobRange> JobStore::add(const Submit& submit) {
  const JobRange added = submissions.add(submit.token, submit.submission);
  transitions.create(added, submit);
  snapshots.add(added.first, submit.submission.snapshot);
  return dependencies.set(added, submit.submission.after).map([&] {
    dependencies.settle_blocked(added);
    return added;
  });
}

void JobStore::save(const StoredJob& stored) {
  transitions.save(stored);
  if (is_in(stored.job.state, kFinished)) dependencies.settle_dependants({stored.job.id, stored.job.id});
}

void JobStore::fail_unstarted(JobId submission, Reason reason, const std::string& detail) {
  const JobRange members = submissions.jobs_of(submission);
  transitions.end({members, kUnstarted}, JobState::failed, reason, detail);
  dependencies.settle_dependants(members);
}

void JobStore::cancel_submitted_by(std::int64_t time_ms, const std::string& why) {
  const auto last =
      database_.number("SELECT max(id) FROM jobs WHERE coalesce(arrived_ms, queued_ms) <= ?", {time_ms});
  if (!last) return;
  transitions.end({{1, *last}, kUnstarted}, JobState::cancelled, Cause::cancelled, why);
  dependencies.settle_dependants({1, *last});
}

std::uint64_t JobStore::apply(const ActOnJobs& act) {
  const std::uint64_t amended = act.amendment.empty() && !act.at_once ? 0 : amend(act);
  std::uint64_t count = 0;
  for (const JobRange& range : act.jobs) count += apply_to(range, act);
  // This comes second, or a job could fail for a dependency that is about to be retried with it.
  for (const JobRange& range : act.jobs) {
    if (act.action == ActOnJobs::Action::cancel) dependencies.settle_dependants(range);
    if (act.may_queue_jobs() || act.after) dependencies.settle_blocked(range);
  }
  if (act.action == ActOnJobs::Action::clean) {
    for (const JobRange& range : act.jobs) outputs.remove_those_without_job(range);
    submissions.remove_those_without_jobs();
    dependencies.remove_those_without_submission();
  }
  return std::max(count, amended);
}

Result<std::uint64_t> JobStore::replace_dependencies(const ActOnJobs& act) {
  const JobStates states = act.states & states_for(act.action);
  std::map<JobId, Tally> chosen;
  for (const JobRange& range : act.jobs) {
    for (const JobRange& members : submissions.overlapping(range)) {
      const Tally some =
          jobs.tally({{std::max(range.first, members.first), std::min(range.last, members.last)}}, states);
      for (const JobState state : each_of(states)) chosen[members.first][state] += some.of(any_of(state));
    }
  }
  std::uint64_t count = 0;
  for (const auto& [submission, tally] : chosen) {
    if (tally.of(states) == 0 || !submissions.get(submission)->slurm_folder.empty()) continue;
    const JobRange members = submissions.jobs_of(submission);
    if (jobs.tally({members}, kUnstarted).of(kUnstarted) != tally.of(kUnstarted)) {
      return fail(
          ErrorCode::invalid,
          "the jobs of a sweep wait for the same, so nothing was changed; give all that have yet to start "
          "their new dependencies, with `berth change --sweep {}`",
          submission);
    }
    const auto replaced = dependencies.set(members, *act.after).and_then([&] {
      return dependencies.check_has_no_circle(members);
    });
    if (!replaced) return fail(replaced.error());
    transitions.move({members, any_of(JobState::queued)}, JobState::blocked);
    count += tally.of(states);
  }
  return count;
}

JobRanges JobStore::begun_again() const {
  JobRanges retried;
  for (const JobEvent& event : transitions.uncommitted_events()) {
    if (event.from && is_in(*event.from, kFinished)) retried.push_back(event.jobs);
  }
  return retried;
}

std::uint64_t JobStore::amend(const ActOnJobs& act) {
  const JobStates states = act.states & states_for(act.action);
  const std::uint64_t salt = new_token("");
  // A selection can cut one sweep into very many ranges, which share these.
  std::map<std::pair<JobId, std::uint64_t>, std::uint64_t> amendments;
  std::uint64_t count = 0;
  for (const JobRange& range : act.jobs) {
    for (const JobRange& members : submissions.overlapping(range)) {
      const Transitions::Selection chosen{
          {std::max(range.first, members.first), std::min(range.last, members.last)}, states};
      if (!jobs.first_in(chosen.jobs, states) || !submissions.get(members.first)->slurm_folder.empty())
        continue;
      if (act.at_once) set_at_once(members, *act.at_once);
      if (act.amendment.empty()) {
        count += jobs.tally({chosen.jobs}, states).of(states);
        continue;
      }
      snapshots.add(members.first, act.amendment.snapshot);
      transitions.reshape(chosen, salt);
      count += transitions.amend(chosen, [&](std::uint64_t earlier) {
        std::uint64_t& id = amendments[{members.first, earlier}];
        if (id == 0) id = submissions.add_amendment(members.first, earlier, act.amendment);
        return id;
      });
    }
  }
  return count;
}

void JobStore::set_at_once(JobRange members, std::uint32_t at_once) {
  const auto stored = submissions.get(members.first);
  if (stored->at_once == at_once || stored->is_damaged) return;
  // Jobs that are held back by their own number must not hold back those of other submissions.
  if (stored->at_once == 0) transitions.reshape({members}, new_token(""));
  Submission changed = *stored;
  changed.at_once = at_once;
  submissions.replace(members.first, changed);
}

std::uint64_t JobStore::apply_to(JobRange range, const ActOnJobs& act) {
  using enum ActOnJobs::Action;
  const Transitions::Selection chosen{range, act.states & states_for(act.action) & ~any_of(JobState::running),
                                      act.action == retry};
  const std::int64_t ended_before_ms = act.ended_before_ms.value_or(INT64_MAX);
  const std::uint64_t changed = transitions.change_request(chosen, act);
  switch (act.action) {
    case change: break;
    case cancel: return transitions.end(chosen, JobState::cancelled, Cause::cancelled, "while it waited");
    case hold: return transitions.move(chosen, JobState::held);
    case resume: return transitions.move(chosen, JobState::blocked);
    case retry: return transitions.begin_again(chosen);
    case clean:
      dependencies.note_removal(chosen, ended_before_ms);
      return transitions.remove(chosen, ended_before_ms);
  }
  return changed;
}

std::vector<JobId> JobStore::jobs_to_clean(const ActOnJobs& clean) {
  std::vector<JobId> ids;
  for (const JobRange& range : clean.jobs) {
    for (auto rows = database_.query(
             "SELECT id FROM jobs WHERE id BETWEEN ?1 AND ?2 AND (?3 >> state) & 1 AND ended_ms < ?4",
             {range.first, range.last, clean.states & kFinished, clean.ended_before_ms.value_or(INT64_MAX)});
         rows.next();)
      ids.push_back(rows.number<JobId>());
  }
  return ids;
}

}  // namespace berth
