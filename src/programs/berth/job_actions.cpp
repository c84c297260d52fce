// The commands that change submitted jobs.
#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "client/broker_session.hpp"
#include "job/fields.hpp"
#include "job/learned_peaks.hpp"
#include "os/clock.hpp"
#include "programs/berth/commands.hpp"
#include "programs/berth/dependency_options.hpp"
#include "programs/berth/job_choice.hpp"
#include "programs/berth/job_reader.hpp"
#include "programs/berth/job_selection.hpp"
#include "programs/berth/job_views.hpp"
#include "programs/berth/longer_limits.hpp"
#include "programs/berth/request_options.hpp"
#include "programs/berth/slurm_options.hpp"
#include "programs/berth/snapshot_taking.hpp"
#include "ui/console.hpp"

namespace berth {
namespace {

using Action = ActOnJobs::Action;

// Far past any kill_grace that is likely, and what a driver needs to let go.
constexpr Duration kCancelPatience = std::chrono::minutes(5);
constexpr std::uint32_t kMaxRowsChecked = 1000;

void add_change_options(Options& options, ActOnJobs& act) {
  options.option("priority", "N", "higher goes first among your own requests", [&](std::string_view text) {
    return parse_whole_number(text, -kMaxPriority, kMaxPriority).map([&](auto priority) {
      act.priority = static_cast<int>(priority);
    });
  });
  options.option("vram", "SIZE", "memory on each GPU: 8G, 512M, 50%, auto", [&](std::string_view text) {
    act.size.reset();
    act.auto_size = lowercase(trim(text)) == "auto";
    return act.auto_size ? Result<>() : parse_size(text).map([&](Size size) { act.size = size; });
  });
  add_dependency_options(options, act.after);
  // Only its checks of the values matter here.
  static JobSpec unused;
  for (const JobOption& row : job_options()) {
    if (row.reset != nullptr) add_job_option(options, row, unused, act.amendment.options);
  }
}

// Every job gets the same name here, so that jobs which ask for the same thing are checked only once.
Result<Acquire> request_after_change(RunnerLink& runner, const ListedJob& job, const ActOnJobs& act) {
  return runner.ask<JobDetails>(DescribeJob{job.id}).map([&](JobDetails details) {
    JobSpec spec{std::move(details.request)};
    act.amendment.apply_to(spec);
    spec.request.terms.resize(act.size.value_or(job.size.value_or(Size())));
    spec.request.name = "job";
    return std::move(spec.request);
  });
}

// As at submit, so that a slip of the finger does not fail the jobs.
Result<> check_new_request(RunnerLink& runner, const ActOnJobs& act) {
  if (!act.size && act.amendment.options.empty()) return {};
  const auto rows =
      runner.ask<JobList>(ListJobs{act.jobs, act.states & states_for(act.action), kMaxRowsChecked});
  if (!rows) return fail(rows.error());
  std::set<std::string> checked;
  for (const ListedJob& job : rows->jobs) {
    if (job.in_slurm || job.gpus == 0) continue;
    auto request = request_after_change(runner, job, act);
    if (!request) return fail(std::move(request.error()));
    if (!checked.insert(pack(*request)).second) continue;
    if (auto possible = check_could_be_granted(std::move(*request)); !possible)
      return fail(possible.error().code, "job {}: {}", job.id, possible.error().message);
  }
  return {};
}

void warn_of_failed_dependencies(RunnerLink& runner, const JobRanges& jobs) {
  const auto failed = runner.ask<JobList>(ListJobs{jobs, any_of(JobState::failed), 5});
  for (const ListedJob& job : failed ? failed->jobs : std::vector<ListedJob>()) {
    if (job.latest.reason == Cause::dependency)
      say(formatted("warning: {} cannot run: {}; {}", format_jobs(job.ids()), job.latest.detail,
                    job.latest.detail.find("cleaned") == std::string::npos
                        ? "retry that, and this one follows"
                        : "give it other dependencies with `berth retry --after`"));
  }
}

JobGroup as_group(const JobRanges& ranges) {
  JobGroup group;
  for (const JobRange& jobs : ranges) {
    for (JobId job = jobs.first; job <= jobs.last; ++job) group.add(job);
  }
  return group;
}

void warn_of_outdated(const JobRanges& outdated) {
  if (const JobGroup group = as_group(outdated); group.count > 0) {
    say(formatted(
        "warning: {} ran after an earlier attempt of these, and may now be out of date; to run such "
        "jobs again too, use `berth retry --again {}`",
        count_of_jobs(group.count), group.numbers()));
  }
}

std::string and_dependants(const JobRanges& dependants) {
  const JobGroup group = as_group(dependants);
  if (group.count == 0) return "";
  return formatted(", with {} that had failed by a dependency: {}", count_of_jobs(group.count),
                   group.numbers());
}

// For --dry-run: a line for each job, with its state and its command.
Result<> print_retried(RunnerLink& runner, const ActOnJobs& act, const Acted& acted) {
  JobReader reader(runner, {});
  Pages output;
  const auto print_row = [&](ListedJob& row) {
    return reader.for_each_member(std::move(row), [&](const ListedJob& job) {
      return output.add(formatted("{}\t{}\t{}\t{}\n", job.id, full_name(job), to_string(job.state),
                                  for_a_reader(job.command)));
    });
  };
  return reader.for_each_row({act.jobs, act.states & kFinished}, print_row)
      .and_then([&] { return reader.for_each_row({acted.dependants}, print_row); })
      .and_then([&] { return output.finish(); });
}

// One snapshot serves all the jobs, so they must be of one project.
Result<> take_new_snapshot(ActOnJobs& act) {
  RunnerLink runner;
  std::optional<JobSpec> first;
  JobId submission = 0;
  const auto check_row = [&](const ListedJob& row) -> Result<> {
    if (std::exchange(submission, row.submission) == row.submission) return {};
    if (row.in_slurm)
      return fail(
          ErrorCode::invalid,
          "job {} is in Slurm, whose nodes read it as it was submitted; submit it again with --snapshot",
          row.id);
    const auto details = runner.ask<JobDetails>(DescribeJob{row.id});
    if (!details) return fail(details.error());
    const JobSpec spec{.command = {.arguments = row.command},
                       .folder = details->folder,
                       .environment = environment_to_submit(),
                       .script = details->script};
    if (!first) first = spec;
    if (project_of(spec) == project_of(*first)) return check_snapshot_reaches(row.command);
    return fail(
        ErrorCode::invalid,
        "job {} is of another project, {}, than the jobs before it; retry each project's jobs by themselves",
        row.id, printable(project_of(spec), 200));
  };
  auto checked = JobReader(runner, {}).for_each_row({act.jobs, act.states & kFinished}, check_row);
  if (!checked || !first || act.is_dry_run) return checked;
  return take_snapshot(*first).map([&](std::string folder) { act.amendment.snapshot = std::move(folder); });
}

// Whoever retries a job has often just mended its code.
void tell_of_kept_snapshot(const ActOnJobs& act) {
  RunnerLink runner;
  const auto list = runner.ask<JobList>(ListJobs{act.jobs, act.states, 1});
  if (!list || list->jobs.empty()) return;
  if (const auto details = runner.ask<JobDetails>(DescribeJob{list->jobs[0].id});
      details && !details->snapshot.empty())
    say("a retry runs the code of the job's snapshot; add --snapshot to run the code as it is now");
}

Result<Acted> carry_out(RunnerLink& runner, const ActOnJobs& act) {
  return catch_up_with_slurm(runner)
      .and_then([&](const SlurmSeen&) { return check_new_request(runner, act); })
      .and_then([&] { return runner.ask<Acted>(act); });
}

// `done` is what happened to them, and `needed` what they had to be. It is a mistake to name only jobs that
// are not, but not to ask for all jobs when there are none.
Result<int> act_and_tell(const ActOnJobs& act, const JobSelection& selection,
                         const std::vector<std::string>& words, std::string_view done,
                         std::string_view needed) {
  RunnerLink runner;
  const auto acted = carry_out(runner, act);
  if (!acted || acted->count == 0) discard_snapshot(act.amendment.snapshot, acted ? Error() : acted.error());
  if (!acted) return fail(acted.error());
  if (auto told = act.is_dry_run ? Result<>() : await_slurm(runner, *acted); !told)
    return fail(std::move(told.error()));
  const bool was_so_already = act.action == Action::hold && acted->before.of(any_of(JobState::held)) > 0;
  if (acted->count == 0 && !selection.is_broad(words) && !was_so_already) {
    return fail(ErrorCode::invalid, "nothing was {}, with {}; name jobs that are {}", done,
                acted->before.describe(), needed);
  }
  if (auto listed = act.is_dry_run ? print_retried(runner, act, *acted) : Result<>(); !listed)
    return fail(listed.error());
  say(formatted("{} {}{}{}{}", count_of_jobs(acted->count), act.is_dry_run ? "would be " : "", done,
                in_group(selection.group(words).value_or("")), and_dependants(acted->dependants)));
  warn_of_outdated(acted->outdated);
  if (act.amendment.environment && !acted->dependants.empty())
    say("those that had failed by a dependency keep their own environments; name them too to give them this "
        "one");
  if (!act.is_dry_run && (act.action == Action::retry || act.after))
    warn_of_failed_dependencies(runner, act.jobs);
  return 0;
}

Result<int> act_on_chosen(Arguments arguments, Options& options, ActOnJobs& act, std::string_view done,
                          std::string_view needed) {
  JobSelection selection(options, "every job of yours that this applies to");
  const auto words = options.parse(arguments, 0, kAnyNumber);
  if (!words) return fail(words.error());
  auto jobs = selection.require(arguments, *words);
  if (!jobs) return fail(std::move(jobs.error()));
  act.jobs = std::move(*jobs);
  act.states = selection.states();
  return act_and_tell(act, selection, *words, done, needed);
}

void tell_what_was_kept(const JobSelection& selection) {
  const auto count = selection.find_all().and_then(
      [](const JobRanges& jobs) { return RunnerLink().ask<JobCount>(CountJobs{jobs}); });
  if (const std::uint64_t kept = count ? count->tally.of(kUnsuccessful) : 0; kept > 0) {
    say(formatted(
        "kept {} that did not succeed, for `berth retry`; `berth clean --all` removes every finished job",
        count_of_jobs(kept)));
  }
}

Result<int> forget_peaks(const JobRanges& jobs) {
  LearnedPeaks peaks;
  if (jobs == JobRanges{JobRange()}) {
    say(formatted("{} learned peak(s) forgotten", peaks.forget_all()));
    return 0;
  }
  RunnerLink runner;
  const auto count = runner.ask<JobCount>(CountJobs{jobs});
  if (!count) return fail(count.error());
  size_t forgotten = 0;
  // The jobs of one row share what is learned.
  const auto forget_row = [&](const ListedJob& row) {
    return runner.ask<JobDetails>(DescribeJob{row.id}).map([&](const JobDetails& job) {
      forgotten += peaks.forget({job.command_key, job.program_key}) ? 1 : 0;
    });
  };
  return JobReader(runner, *count).for_each_row({jobs}, forget_row).map([&] {
    say(formatted("{} learned peak(s) forgotten", forgotten));
    return 0;
  });
}

bool changes_only_limit(ActOnJobs act) {
  std::erase_if(act.amendment.options, [](const GivenOption& option) { return option.name == "time-limit"; });
  return !act.changes_request();
}

// The jobs that wait come first, so that one which starts meanwhile is found among those that run.
Result<int> change_jobs(ActOnJobs act, const JobSelection& selection, const std::vector<std::string>& words) {
  if (!time_limit_of(act)) {
    act.states &= kUnstarted;
    return act_and_tell(act, selection, words, "changed", "queued or held");
  }
  ActOnJobs unstarted = act;
  unstarted.states &= kUnstarted;
  RunnerLink runner;
  const auto acted = carry_out(runner, unstarted);
  if (!acted) return fail(acted.error());
  if (acted->count > 0) say(count_of_jobs(acted->count) + " changed");
  if (act.after) warn_of_failed_dependencies(runner, act.jobs);
  const auto lengthened = lengthen_running_jobs(runner, act, selection.is_broad(words));
  if (!lengthened) return fail(lengthened.error());
  if (*lengthened > 0)
    say(formatted(
        "{} running job{} given the new time limit{}", *lengthened, *lengthened == 1 ? "" : "s",
        changes_only_limit(act) ? "" : "; the other options apply only to jobs that have not started"));
  if (acted->count + *lengthened > 0) return 0;
  if (!selection.is_broad(words))
    return fail(
        ErrorCode::invalid,
        "nothing was changed, with {}; name jobs that are queued or held, or that run with a shorter limit",
        acted->before.describe());
  say("0 jobs changed");
  return 0;
}

// Those that are submitted jobs become words.
Result<> change_waiters(const std::vector<LeaseId>& leases, const ActOnJobs& act,
                        std::vector<std::string>& words) {
  for (const LeaseId lease : leases) {
    const auto job = job_of_lease(lease);
    if (!job) return fail(job.error());
    if (*job) {
      words.push_back(std::to_string(**job));
    } else if (const auto limit = time_limit_of(act); limit && changes_only_limit(act)) {
      if (auto is_longer = lengthen_lease(lease, *limit); !is_longer)
        return fail(std::move(is_longer.error()));
    } else if (act.size || act.auto_size || act.at_once || act.after || !act.amendment.empty()) {
      return fail(
          ErrorCode::invalid,
          "{} is not a job that you submitted; to change more than its priority or time limit, ask again",
          format_lease_id(lease));
    } else if (auto changed = ask_broker<Done>(Change{lease, *act.priority}); !changed) {
      return fail(std::move(changed.error()));
    }
  }
  return {};
}

}  // namespace

Result<> cancel_jobs(const JobRanges& jobs, bool no_wait, JobStates states) {
  RunnerLink runner;
  const auto acted = runner.ask<Acted>(ActOnJobs{Action::cancel, jobs, states});
  if (!acted) return fail(acted.error());
  if (auto told = await_slurm(runner, *acted); !told) return told;
  if (acted->count == 0) say("nothing was left to cancel");
  if (acted->count > 1) say(count_of_jobs(acted->count) + " cancelled");
  if (no_wait || acted->running.empty()) return {};
  const Time deadline = monotonic_now() + kCancelPatience;
  Result<std::optional<JobCount>> count = runner.ask<JobCount>(CountJobs{acted->running, true});
  while (count && *count && (*count)->tally.of(kUnfinished) > 0) count = runner.next_count(deadline);
  if (!count || *count) return count.map([](const auto&) {});
  return fail(ErrorCode::timed_out,
              "jobs still have processes after {}; they may be stuck in the driver: see `berth jobs`",
              format_duration(kCancelPatience));
}

Result<int> hold_command(Arguments arguments) {
  Options options("hold ID...|--all", "Keeps queued jobs from starting, until `berth resume`.");
  options.operands({"JOB"});
  ActOnJobs act{Action::hold};
  return act_on_chosen(arguments, options, act, "held", "queued");
}

Result<int> resume_command(Arguments arguments) {
  Options options("resume ID...|--all", "Lets held jobs start, in their old place.");
  options.operands({"JOB"});
  ActOnJobs act{Action::resume};
  return act_on_chosen(arguments, options, act, "resumed", "held");
}

Result<int> retry_command(Arguments arguments) {
  Options options(
      "retry [OPTIONS] ID...|--failed|--all",
      "Queues jobs again that failed, were cancelled or were lost. They keep their numbers and logs.\n"
      "Jobs that failed only because they wait for these are queued again too.");
  options.operands({"JOB"});
  ActOnJobs act{Action::retry};
  add_change_options(options, act);
  JobSelection selection(options, "every job of yours that this applies to");
  bool only_failed = false;
  bool is_again = false;
  bool takes_environment = false;
  bool wants_snapshot = false;
  options.flag("failed", "only jobs that failed or were lost, and not those that were cancelled",
               only_failed);
  options.flag("again", "also jobs that have succeeded", is_again);
  options.flag("env", "give them the environment of this command, in place of their old one",
               takes_environment);
  options.flag("snapshot", "give them a new snapshot, of their code as it is now", wants_snapshot);
  options.flag("dry-run", "print the jobs that would be queued, and queue none", act.is_dry_run);
  const auto words = options.parse(arguments, 0, kAnyNumber);
  if (!words) return fail(words.error());
  if (only_failed && is_again)
    return fail(ErrorCode::invalid, "--failed and --again contradict each other; give one of them");
  if (only_failed) selection.keep_only(any_of(JobState::failed, JobState::lost));
  if (takes_environment) act.amendment.environment = environment_to_submit();
  auto jobs = selection.require(arguments, *words);
  if (!jobs) return fail(std::move(jobs.error()));
  act.jobs = std::move(*jobs);
  act.states = selection.states() & (is_again ? kFinished : kUnsuccessful);
  if (!wants_snapshot) tell_of_kept_snapshot(act);
  if (auto taken = wants_snapshot ? take_new_snapshot(act) : Result<>(); !taken)
    return fail(std::move(taken.error()));
  return act_and_tell(act, selection, *words, "queued again",
                      only_failed ? "failed or lost"
                      : is_again  ? "finished"
                                  : "failed, cancelled or lost, or add --again");
}

Result<int> change_command(Arguments arguments) {
  Options options(
      "change [OPTIONS] ID...|--all",
      "Gives jobs that have not started another priority, size, limit, device or dependencies. They keep\n"
      "their age. The priority of any waiting request, like L42, can be changed too,\n"
      "and --time-limit also lengthens jobs that run.");
  options.operands({"JOB"});
  ActOnJobs act{Action::change};
  add_change_options(options, act);
  options.option(
      "at-once", "N", "run at most this many of their sweep at a time, or none", [&](std::string_view text) {
        act.at_once = 0;
        return text == "none" ? Result<>() : whole_number_into(*act.at_once, 1, kMaxJobsPerSubmission)(text);
      });
  JobSelection selection(options, "every job of yours that has not started");
  auto words = options.parse(arguments, 0, kAnyNumber);
  if (!words) return fail(std::move(words.error()));
  if (!act.changes_request())
    return fail(
        ErrorCode::invalid,
        "there is nothing to change; give --priority, --vram, --time-limit, --device, --after or --at-once");
  const auto leases = take_lease_ids(*words);
  if (!leases) return fail(leases.error());
  if (auto changed = change_waiters(*leases, act, *words); !changed) return fail(std::move(changed.error()));
  if (!leases->empty() && words->empty() && !selection.is_given()) return 0;
  return selection.require(arguments, *words).and_then([&](const JobRanges& jobs) {
    act.jobs = jobs;
    act.states = selection.states();
    return change_jobs(act, selection, *words);
  });
}

Result<int> clean_command(Arguments arguments) {
  Options options(
      "clean [OPTIONS] [ID...]",
      "Forgets the jobs that have succeeded, and removes their logs. Other finished jobs can still be\n"
      "retried, so they go only if you choose them: by ID, with --all, or with --state.");
  options.operands({"JOB"});
  bool only_succeeded = false;
  bool peaks = false;
  std::optional<Duration> age;
  options.flag("succeeded", "keep those that did not succeed", only_succeeded);
  options.option("older-than", "DURATION", "keep those that ended since", age, parse_duration);
  options.flag("peaks", "forget what --vram auto has learned of these jobs' commands, and no job", peaks);
  JobSelection selection(options, "every finished job, also those that did not succeed");
  const auto words = options.parse(arguments, 0, kAnyNumber);
  if (!words) return fail(words.error());
  if (peaks && (only_succeeded || age || selection.names_states()))
    return fail(ErrorCode::invalid, "--peaks cleans no jobs; give it alone, or with the IDs of jobs");
  const bool has_chosen = !words->empty() || selection.says_more_than_group();
  const auto chosen = has_chosen ? selection.require(arguments, *words) : selection.find_all();
  if (peaks) return chosen.and_then(forget_peaks);
  return chosen.and_then([&](const JobRanges& jobs) {
    ActOnJobs act{
        Action::clean, jobs,
        selection.states() & (only_succeeded || !has_chosen ? any_of(JobState::succeeded) : kFinished)};
    if (age) act.ended_before_ms = wall_clock_ms(monotonic_now() - *age);
    auto status = act_and_tell(act, selection, *words, "cleaned",
                               only_succeeded || age ? "finished, and not to be kept" : "finished");
    if (status && !has_chosen && !only_succeeded) tell_what_was_kept(selection);
    return status;
  });
}

Result<int> runner_command(Arguments arguments) {
  Options options(
      "runner start|stop",
      "Starts or stops the process that runs your submitted jobs. It starts by itself with any command\n"
      "about them, and exits when none is left. Running jobs outlive it.");
  options.operands({"start|stop"});
  const auto words = options.parse(arguments, 1, 1);
  if (!words) return fail(words.error());
  RunnerLink runner;
  if ((*words)[0] == "start") return runner.ask<JobCount>(CountJobs{}).map([](const JobCount&) { return 0; });
  if ((*words)[0] != "stop") {
    return fail(ErrorCode::invalid, "{} is not something that the runner does; use start or stop",
                quote((*words)[0]));
  }
  const auto is_running = runner.try_connect();
  if (!is_running) return fail(is_running.error());
  if (*is_running) return runner.stop().map([] { return 0; });
  say("no runner is running");
  return 0;
}

}  // namespace berth
