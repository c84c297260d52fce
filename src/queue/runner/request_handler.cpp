#include "queue/runner/request_handler.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "base/text.hpp"
#include "job/snapshot.hpp"
#include "os/logout.hpp"
#include "os/users.hpp"
#include "slurm/folder.hpp"

namespace berth {

namespace {

constexpr std::uint64_t kMaxStoredJobs = 10'000'000;
constexpr std::uint32_t kMaxRowsPerList = 2000;

Result<> check_submission(const Submit& submit) {
  const Submission& given = submit.submission;
  const std::uint64_t count = given.job_count();
  const auto lines = static_cast<std::uint64_t>(std::ranges::count(submit.lines, '\n'));
  if (count == 0 || count > kMaxJobsPerSubmission || (!given.grid.empty() && given.grid.count() != count) ||
      lines != (given.command.arguments.empty() ? count : 0))
    return fail(ErrorCode::invalid, "the submission has {} jobs and {} lines; use `berth submit`", count,
                lines);
  return {};
}

Failure no_such_job(JobRange jobs) {
  return fail(ErrorCode::not_found,
              "there is no job {}; it may have been cleaned, and `berth jobs` lists the others",
              format_jobs(jobs));
}

}  // namespace

Result<Submitted> RequestHandler::handle(const Submit& submit) {
  if (const auto jobs = store_.submissions.find_by_token(submit.token)) return Submitted{*jobs};
  if (auto checked = check_submission(submit); !checked) return fail(std::move(checked.error()));
  if (auto known = check_exist(submit.submission.after); !known) return fail(std::move(known.error()));
  if (store_.jobs.count(kAnyState) + submit.submission.job_count() > kMaxStoredJobs)
    return fail(ErrorCode::queue_full,
                "the queue would hold over 10,000,000 jobs; run `berth clean`, or wait");
  const auto added = store_.add(submit).and_then([&](JobRange jobs) {
    if (submit.is_dry_run) return Result<JobRange>(jobs);
    return store_.outputs.add(jobs.first, submit.submission).map([&] { return jobs; });
  });
  if (!added || submit.is_dry_run) {
    store_.roll_back();
    return added.map([](JobRange jobs) { return Submitted{jobs}; });
  }
  Submitted submitted{*added};
  const Job first = store_.jobs.get(submitted.jobs.first).job;
  store_.commit();
  if (first.in_slurm) {
    slurm_.hurry();
    return submitted;
  }
  dispatcher_.note_submission();
  if (const auto failed = store_.jobs.first_in(submitted.jobs, any_of(JobState::failed))) {
    const bool is_all = !store_.jobs.first_in(submitted.jobs, kUnfinished);
    submitted.warnings.push_back(formatted("{} will not run: {}",
                                           is_all ? "it" : formatted("job {}", *failed),
                                           store_.jobs.get(*failed).job.latest.detail));
  }
  if (!std::exchange(has_warned_of_logout_, true)) {
    const auto user = find_user(getuid());
    if (auto warning = logout_warning(user ? user->name : "", read_file("/proc/self/cgroup").value_or("")))
      submitted.warnings.push_back(std::move(*warning));
  }
  return submitted;
}

Result<> RequestHandler::check_exist(const JobRanges& jobs) {
  JobId last = 0;
  for (const JobRange& range : jobs) {
    if (range.first <= std::exchange(last, range.last) || range.last < range.first || last > kHighestJobId)
      return fail(ErrorCode::invalid, "the jobs {} are out of order; use `berth`", format_jobs(range));
    if (range != JobRange() && !store_.jobs.first_in(range, kAnyState)) return no_such_job(range);
  }
  return {};
}

Result<> RequestHandler::check_exist(const std::vector<Dependency>& dependencies) {
  for (const Dependency& after : dependencies) {
    if (store_.jobs.tally({after.jobs}).of(kAnyState) == after.jobs.count()) continue;
    return fail(ErrorCode::not_found,
                "there is no job {} to depend on, so nothing was queued; it may have been cleaned, and "
                "`berth jobs` lists the others",
                store_.jobs.first_missing(after.jobs));
  }
  return {};
}

std::string RequestHandler::log_of(const Job& job) {
  if (!job.in_slurm) return paths_.log_of(job.id);
  const slurm::Folder folder(store_.submissions.get(job.submission)->slurm_folder);
  return folder.log(static_cast<std::uint32_t>(job.index.value_or(0)));
}

std::string RequestHandler::problem() const {
  if (!store_problem_.empty()) return store_problem_;
  const std::string local = dispatcher_.problem();
  return local.empty() ? slurm_.problem() : local;
}

void RequestHandler::explain(ListedJob& job) {
  job.earlier_attempts = store_.attempts.earlier_than(job);
  if (job.amendment != 0) job.ram_bytes = store_.submissions.spec_of(job).request.ram_bytes;
  // Slurm's news says why its jobs wait, but not which jobs a dependency is on.
  if (job.in_slurm && (job.state != JobState::blocked || job.latest.reason != Cause::dependency)) return;
  if (is_in(job.state, kFinished)) return;
  if (job.attempts > 0) job.last_failure = job.latest.detail;
  job.latest.explain({}, "");
  dispatcher_.explain(job);
  if (job.state == JobState::queued && !store_problem_.empty())
    job.latest.explain(Cause::store, "the runner cannot write");
  if (job.state != JobState::blocked) return;
  std::vector<std::string> awaited;
  for (const JobRange& jobs : store_.dependencies.awaited_by(job.submission, job.ids()))
    awaited.push_back(format_jobs(jobs));
  job.latest.explain(Cause::dependency, printable("after " + join(awaited, ", "), 200));
}

JobList RequestHandler::overview(const JobRanges& jobs) {
  JobList reply{{}, store_.jobs.tally(jobs)};
  constexpr std::uint32_t kRows = 20;
  for (const ListJobs& part : {ListJobs{jobs, kFinished, kRows, true},
                               ListJobs{jobs, any_of(JobState::running)}, ListJobs{jobs, kUnstarted, kRows}})
    std::ranges::move(store_.jobs.list(part), std::back_inserter(reply.jobs));
  std::ranges::sort(reply.jobs, {}, &Job::id);
  return reply;
}

Result<JobList> RequestHandler::handle(const ListJobs& list) {
  ListJobs bounded = list;
  bounded.limit = std::min(list.limit, kMaxRowsPerList);
  JobList reply = list.is_overview ? overview(list.jobs) : JobList{store_.jobs.list(bounded)};
  Estimator estimator(store_, wall_now_ms());
  for (ListedJob& job : reply.jobs) {
    explain(job);
    add_own_parts(job, estimator);
  }
  return reply;
}

void RequestHandler::add_own_parts(ListedJob& job, Estimator& estimator) {
  JobSpec spec = store_.submissions.spec_of(job);
  job.has_own_name = job.name.find('{') != std::string::npos && spec.request.name != job.name;
  if (job.has_own_name && job.ids().count() == 1) job.name = std::move(spec.request.name);
  job.group = std::move(spec.request.extras.group);
  job.params = std::move(spec.params);
  job.command = std::move(spec.command.arguments);
  job.is_line_of_file = store_.submissions.get(job.submission)->command.arguments.empty();
  if (is_in(job.state, kUnfinished)) job.script = std::move(spec.script);
  job.estimate = estimator.estimate(job, spec.request.terms.time_limit);
}

Result<Selected> RequestHandler::handle(const SelectJobs& select) {
  if (select.sweep && store_.submissions.overlapping({*select.sweep, *select.sweep}).empty())
    return no_such_job({*select.sweep, *select.sweep});
  return check_exist(select.jobs)
      .and_then([&] { return store_.search.select(select); })
      .map([](JobRanges jobs) { return Selected{std::move(jobs)}; });
}

Result<Members> RequestHandler::handle(const DescribeMembers& describe) {
  const JobRange jobs = describe.jobs;
  const auto stored = store_.jobs.find(jobs.first);
  if (!stored) return no_such_job(jobs);
  Members members{.lines = store_.submissions.lines_of(
                      {jobs.first, std::min(jobs.last, jobs.first + kMaxMembersDescribed - 1)})};
  if (describe.wants_sweep)
    members.sweep.emplace(*store_.submissions.get(stored->job.submission)).environment.clear();
  return members;
}

Result<JobCount> RequestHandler::handle(const CountJobs& count) {
  if (count.follow && slurm_.has_work()) slurm_.hurry();
  return check_exist(count.jobs).map([&] {
    JobCount reply{store_.jobs.tally(count.jobs), problem(), dispatcher_.warning()};
    if (count.wants_errors) reply.errors = store_.search.group_errors(count.jobs);
    if (count.wants_notes) reply.mixed_code = store_.search.mixed_code(count.jobs);
    if (count.wants_notes) reply.reruns = store_.search.reruns(count.jobs);
    return reply;
  });
}

Result<JobDetails> RequestHandler::handle(const DescribeJob& describe) {
  const auto stored = store_.jobs.find(describe.id);
  if (!stored) return no_such_job({describe.id, describe.id});
  const JobSpec spec = store_.submissions.spec_of(stored->job);
  const Job& job = stored->job;
  JobDetails details{spec.folder, spec.output.empty() ? log_of(job) : spec.output, spec.request,
                     spec.command_key, spec.program_key};
  if (const auto replaced = store_.outputs.first_replaced({job.id, job.id}, kAnyState, false))
    details.log_replaced_by = replaced->by;
  details.snapshot = spec.snapshot;
  details.script = spec.script;
  details.is_starting = !spec.output.empty() && job.attempts == 1 && dispatcher_.is_starting(job.id);
  details.log_is_anothers =
      details.log_replaced_by || details.is_starting || (!spec.output.empty() && job.attempts == 0);
  return details;
}

Result<> RequestHandler::check_maximum_holds(const ActOnJobs& act) {
  if (!act.size || act.size->unit != Size::Unit::bytes) return {};
  for (const JobRange& range : act.jobs) {
    for (const JobRange& members : store_.submissions.overlapping(range)) {
      const auto job =
          store_.jobs.first_in({std::max(range.first, members.first), std::min(range.last, members.last)},
                               act.states & states_for(act.action));
      const Bytes most = job ? store_.submissions.get(members.first)->request.extras.max_bytes : 0;
      if (most == 0 || act.size->amount <= most) continue;
      return fail(ErrorCode::invalid,
                  "--vram {} is over the --vram-max of job {}, {}, so nothing was changed; ask for less, or "
                  "submit it again",
                  format_size(*act.size), *job, format_bytes(most));
    }
  }
  return {};
}

Result<> RequestHandler::check_logs_are_still_theirs(const ActOnJobs& act) {
  for (const JobRange& range : act.action == ActOnJobs::Action::retry ? act.jobs : JobRanges()) {
    const auto replaced = store_.outputs.first_replaced(range, act.states & kFinished, true);
    if (!replaced) continue;
    return fail(ErrorCode::invalid,
                "{0} was the log of job {1} and is now that of job {2}, so nothing was queued; leave job {1} "
                "out, or submit it again with another --output",
                printable(store_.submissions.spec_of(store_.jobs.get(replaced->job).job).output, 400),
                replaced->job, replaced->by);
  }
  return {};
}

Result<Acted> RequestHandler::handle(const ActOnJobs& act) {
  using Action = ActOnJobs::Action;
  if (auto known = check_exist(act.jobs); !known) return fail(std::move(known.error()));
  dispatcher_.load();
  const bool names_slurm_jobs = !store_.slurm.among(act.jobs, act.states & states_for(act.action)).empty();
  if (names_slurm_jobs && act.changes_request() &&
      (act.action == Action::retry || act.jobs != JobRanges{JobRange()})) {
    return fail(ErrorCode::invalid,
                "a job in Slurm keeps its size, limits, environment, snapshot and dependencies, and Slurm "
                "decides the order; submit "
                "it again, or use "
                "`scontrol update`");
  }
  if (auto fine = check_maximum_holds(act).and_then([&] { return check_logs_are_still_theirs(act); }); !fine)
    return fail(std::move(fine.error()));
  Acted acted{0, store_.jobs.tally(act.jobs)};
  if (act.action == Action::clean) {
    acted.count = clean(act, names_slurm_jobs);
    store_.wipe_deleted();
    return acted;
  }
  acted.concerns_slurm = names_slurm_jobs && act.action != Action::change;
  if (act.action == Action::cancel && is_in(JobState::running, act.states))
    acted.running = dispatcher_.mark_cancelled(act.jobs);
  const auto rewired =
      act.after ? check_exist(*act.after).and_then([&] { return store_.replace_dependencies(act); }) : 0;
  if (!rewired) {
    store_.roll_back();
    return fail(rewired.error());
  }
  acted.count = std::max(*rewired, store_.apply(act)) + acted.running.size();
  if (act.action == Action::retry) {
    acted.dependants = store_.dependencies.revive_dependants(store_.begun_again());
    acted.outdated = store_.dependencies.succeeded_after(store_.begun_again());
  }
  if (!act.amendment.snapshot.empty()) pass_snapshot_on(act.amendment.snapshot, acted.dependants);
  if (act.is_dry_run) {
    store_.roll_back();
    return acted;
  }
  acted.concerns_slurm = acted.concerns_slurm || !store_.slurm.among(acted.dependants, kAnyState).empty();
  for (const JobId job : store_.slurm.give_order(act)) {
    ++acted.count;
    if (act.action == Action::cancel) acted.running.push_back({job, job});
  }
  store_.commit();
  std::ranges::sort(acted.running, {}, &JobRange::first);
  if (slurm_.has_work() || names_slurm_jobs || acted.concerns_slurm) slurm_.hurry();
  dispatcher_.note_action(act);
  return acted;
}

// The later steps of a pipeline would otherwise run the very code that the retry is meant to replace.
void RequestHandler::pass_snapshot_on(const std::string& snapshot, const JobRanges& dependants) {
  const auto project_of = [](const std::string& folder) {
    return read_file(CodeSnapshot(folder).root_file());
  };
  ActOnJobs renewal{ActOnJobs::Action::change, {}, kUnstarted};
  renewal.amendment.snapshot = snapshot;
  for (const JobRange& jobs : dependants) {
    const std::string old = store_.submissions.spec_of(store_.jobs.get(jobs.first).job).snapshot;
    if (!old.empty() && project_of(old) == project_of(snapshot)) renewal.jobs.push_back(jobs);
  }
  store_.apply(renewal);
}

// Only what lies in the queue's own folder is ever removed. A snapshot that no job has had is kept for a day,
// since a `berth submit` may still be writing it.
void RequestHandler::remove_snapshots(const std::vector<std::string>& unused) {
  constexpr std::int64_t kAbandonedAfterSeconds = 86'400;
  for (const std::string& name : list_folder(paths_.snapshots_folder())) {
    const std::string folder = formatted("{}/{}", paths_.snapshots_folder(), name);
    struct stat file {};
    if (name.starts_with('.') || lstat(folder.c_str(), &file) != 0) continue;
    const bool is_old = file.st_mtime < wall_now_ms() / 1000 - kAbandonedAfterSeconds;
    if (std::ranges::count(unused, name) > 0 || (is_old && !store_.snapshots.is_used(name)))
      CodeSnapshot(folder).remove();
  }
}

std::uint64_t RequestHandler::clean(const ActOnJobs& act, bool names_slurm_jobs) {
  auto unused_folders = names_slurm_jobs ? store_.slurm.folders() : std::map<JobId, std::string>();
  // The logs go first: on a full disk, that makes the room to record it.
  for (const JobId job : store_.jobs_to_clean(act))
    unlink((names_slurm_jobs ? log_of(store_.jobs.get(job).job) : paths_.log_of(job)).c_str());
  const std::uint64_t count = store_.apply(act);
  const std::vector<std::string> unused_snapshots = store_.snapshots.take_unused();
  store_.commit();
  remove_snapshots(unused_snapshots);
  if (!names_slurm_jobs) return count;
  for (const auto& [submission, folder] : store_.slurm.folders()) unused_folders.erase(submission);
  for (const auto& [submission, folder] : unused_folders) slurm::Folder(folder).remove();
  return count;
}

}  // namespace berth
