#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "job/learned_peaks.hpp"
#include "programs/berth/booking.hpp"
#include "programs/berth/commands.hpp"
#include "programs/berth/dependency_options.hpp"
#include "programs/berth/grid_options.hpp"
#include "programs/berth/hydra_warning.hpp"
#include "programs/berth/job_choice.hpp"
#include "programs/berth/pacing.hpp"
#include "programs/berth/placeholder_check.hpp"
#include "programs/berth/request_options.hpp"
#include "programs/berth/slurm_options.hpp"
#include "programs/berth/snapshot_taking.hpp"
#include "programs/berth/typed_command.hpp"
#include "programs/berth/users_file.hpp"
#include "queue/output_files.hpp"
#include "queue/sweep.hpp"
#include "ui/console.hpp"

namespace berth {
namespace {

void add_sweep_options(Options& options, Submission& submission, std::optional<std::string>& file) {
  options.option("array", "INDICES", "a job for each of 1-100, 0-90:10 or 1,5,9; add %4 for --at-once 4",
                 [&](std::string_view text) -> Result<> {
                   if (!submission.array.empty())
                     return fail(ErrorCode::invalid,
                                 "it is given twice; join the indices with a comma, like 1-2,5-6");
                   return parse_array(text).map([&](Array array) {
                     submission.array = std::move(array.indices);
                     if (array.at_once != 0) submission.at_once = array.at_once;
                   });
                 });
  options.option("file", "FILE", "a job for each line, run by bash; - is standard input",
                 [&](std::string_view text) -> Result<> {
                   if (file)
                     return fail(ErrorCode::invalid,
                                 "it is given twice; submit each file by itself, or pipe both in with cat");
                   file = text;
                   return {};
                 });
  options.option("at-once", "N", "run at most this many of the sweep at a time",
                 whole_number_into(submission.at_once, 1, kMaxJobsPerSubmission));
  options.option("at", "TIME", "start no earlier than this: +2h, 22:00, 'tomorrow 14:00'",
                 submission.not_before_ms, parse_start_time);
  options.option("on-done", "COMMAND", "a shell command to run once all of these jobs have ended",
                 submission.on_done, parse_shell_command);
}

/// What is to be said or checked about a sweep's commands, beside the commands themselves.
struct Remarks {
  std::vector<std::string> warnings;
  /// How errors name the file, and its lines that name their own cards.
  std::string source;
  std::vector<CommandFile::Line> naming_cards;
  std::optional<size_t> first_line_for_slurm;
};

Result<std::string> read_commands(const std::string& file, Remarks& remarks) {
  const std::string source = source_name(file);
  auto bytes = read_users_file(file, "a text file with one command a line");
  if (!bytes) return bytes;
  auto parsed = parse_command_file(*bytes, source);
  if (!parsed) return fail(std::move(parsed.error()));
  if (auto warning = warn_of_sbatch_lines(*bytes, source)) remarks.warnings.push_back(std::move(*warning));
  if (const auto& line = parsed->escaping_its_lease) {
    remarks.warnings.push_back(formatted("{}, line {}: {}", source, line->number,
                                         line->reading.warn_of_unreserved_cards().value_or("")));
  }
  remarks.source = source;
  remarks.first_line_for_slurm = parsed->first_for_slurm;
  remarks.naming_cards = std::move(parsed->naming_cards);
  return std::move(parsed->commands);
}

Result<> take_commands(Submit& submit, const std::optional<std::string>& file, Remarks& remarks) {
  Submission& submission = submit.submission;
  const bool has_command = !submission.command.arguments.empty();
  if (has_command && file)
    return fail(ErrorCode::invalid, "--file and a command contradict each other; give one of them");
  if (has_command) return {};
  if (!file && (isatty(STDIN_FILENO) == 1 || !submission.array.empty()))
    return fail(ErrorCode::invalid, "the command is missing; write `berth submit [OPTIONS] -- COMMAND...`");
  if (!submission.array.empty())
    return fail(ErrorCode::invalid, "--file and --array are two ways to make a sweep; give one of them");
  auto lines = read_commands(file.value_or("-"), remarks);
  if (!lines) return fail(std::move(lines.error()));
  submit.lines = std::move(*lines);
  submission.array = {{1, 1, static_cast<std::uint64_t>(std::ranges::count(submit.lines, '\n'))}};
  if (std::string& name = submission.request.name; name.empty())
    name = file.value_or("-") == "-" ? "stdin"
                                     : printable(file->substr(file->rfind('/') + 1), kMaxNameCharacters);
  return {};
}

// Outside a Slurm job, srun has its work run on a node, and the lease on this host would stand unused.
Result<> check_work_stays_here(const Submission& submission, const Remarks& remarks) {
  const std::optional<size_t> line = remarks.first_line_for_slurm;
  if (!submission.needs_lease() || setting("SLURM_JOB_ID") ||
      (!line && !asks_slurm(submission.command.arguments)))
    return {};
  return fail(
      ErrorCode::invalid,
      "{} hands its work to Slurm with srun, sbatch or salloc, so it would not run in the memory that berth "
      "reserves; remove that word and its options, and add --slurm to run on the cluster, or give --gpus 0 "
      "to reserve nothing",
      line ? formatted("{}, line {},", remarks.source, *line) : "the command");
}

void warn_of_hydra(const Submit& submit, Remarks& remarks) {
  std::string command = join(submit.submission.command.arguments, " ");
  std::ranges::replace(command, '\n', ' ');
  if (auto warning = warn_of_hydras_folder(command.empty() ? submit.lines : command))
    remarks.warnings.push_back(std::move(*warning));
}

// The job is no part of a lease that this process runs under, and so not bound to its GPUs.
Result<> take_surroundings(Submit& submit) {
  Submission& submission = submit.submission;
  submission.request.parent = 0;
  submission.environment = environment_to_submit();
  submission.limits = JobLimits::of_this_process();
  submission.umask = umask(0);
  umask(submission.umask);
  return current_folder().map([&](std::string folder) {
    const auto& arguments = submission.command.arguments;
    submission.command_key = command_key(folder, arguments.empty() ? std::vector{submit.lines} : arguments);
    submission.program_key = arguments.empty() ? submission.command_key : program_key(folder, arguments);
    submission.script = ScriptStamp::of(arguments, folder);
    submission.folder = std::move(folder);
  });
}

Result<> check_snapshot_reaches_all(const Submit& submit) {
  const Command& command = submit.submission.command;
  Result<> reaches = check_snapshot_reaches(command.arguments);
  for (const std::string_view line : split(submit.lines, '\n')) {
    if (reaches && !line.empty())
      reaches = check_snapshot_reaches(shell_command(std::string(line), command.shell));
  }
  return reaches;
}

// For --dry-run. A real submission is checked by the runner, which knows the jobs' numbers and the other
// jobs' logs.
Result<> check_output_files(const Submission& submission) {
  return OutputCheck(submission, [](const std::string&) { return std::nullopt; })
      .run(kHighestJobId, [](const std::string&, JobId) {});
}

// For --dry-run too. Only the runner knows the jobs that are to be waited for.
Result<> check_dependencies(const Submit& submit) {
  if (submit.submission.after.empty()) return {};
  RunnerLink runner;
  return queue_jobs(runner, submit).map([](JobRange) {});
}

// One that waits for other jobs may be built by them, and one with a placeholder has no name yet.
std::optional<CannotRun> check_program(const Submission& submission, const TypedCommand& typed) {
  const Words program = without_wrappers(submission.command.arguments);
  const bool has_placeholder = !program.empty() && program[0].find('{') != std::string::npos;
  return submission.after.empty() && !has_placeholder ? typed.check() : std::nullopt;
}

Result<> check_named_cards(Acquire request, const CommandReading& reading, std::string_view place) {
  reading.limit_to_named_cards(request);
  return check_could_be_granted(request).map_error([&](Error error) {
    error.message = formatted("{}: {}", place, error.message);
    return error;
  });
}

// A member that names a card which is not there would otherwise stay queued for ever.
Result<> check_requests(const Submission& submission, const Remarks& remarks) {
  if (!submission.needs_lease()) return {};
  Result<> possible = check_could_be_granted(submission.request);
  for (const CommandFile::Line& line : remarks.naming_cards) {
    if (possible)
      possible = check_named_cards(submission.request, line.reading,
                                   formatted("{}, line {}", remarks.source, line.number));
  }
  const std::string named_by_all = read_command(submission.command.arguments).choice_of_cards();
  if (!possible || join(submission.command.arguments, " ").find("_VISIBLE_DEVICES=") == std::string::npos)
    return possible;
  std::set<std::string> checked{named_by_all};
  return for_each_index(submission, [&](std::optional<std::int64_t> index) {
    // Of more choices than there can be cards, one is bound to have been refused.
    if (checked.size() > 4 * kMaxDevices) return Result<>();
    const CommandReading reading = read_command(arguments_for(submission, {0, index}, ""));
    if (!checked.insert(reading.choice_of_cards()).second) return Result<>();
    return check_named_cards(submission.request, reading, formatted("index {}", index.value_or(0)));
  });
}

}  // namespace

Result<int> submit_command(Arguments arguments) {
  Options options(
      "submit [OPTIONS] -- COMMAND...",
      "Queues a command, to run in this folder and environment once its memory is free, whether or not\n"
      "you are still logged in. Prints its number, or for a sweep a range like 7-106. With no command,\n"
      "it reads one a line from --file or standard input.");
  options.operands({"COMMAND"});
  Submit submit;
  Submission& submission = submit.submission;
  RequestOptions asked(options, submission, Holder::job, true);
  std::optional<std::string> file;
  add_sweep_options(options, submission, file);
  std::optional<std::vector<Dependency>> after;
  add_dependency_options(options, after);
  GridOptions grid(options, submission);
  bool wants_snapshot = false;
  options.flag("snapshot", "run the project's code as it is now, whatever you edit later", wants_snapshot);
  JobId same_code_as = 0;
  options.option("snapshot-of", "ID", "run the code of the snapshot that the first of these jobs has",
                 [&](std::string_view text) -> Result<> {
                   wants_snapshot = submit.shares_snapshot = true;
                   const auto jobs = parse_jobs({std::string(text)});
                   if (!jobs) return fail(jobs.error());
                   same_code_as = jobs->at(0).first;
                   return {};
                 });
  options.flag("dry-run", "print the jobs that would be queued, and queue none", submit.is_dry_run);
  SlurmOptions slurm(options);
  asked.add_command_options(options);
  auto words = options.parse(arguments, 0, kAnyNumber);
  if (!words) return fail(std::move(words.error()));
  submission.after = after.value_or(std::vector<Dependency>());
  if (submission.request.name.empty() && !words->empty()) submission.request.name = default_name(*words);
  const TypedCommand typed(std::move(*words));
  submission.command.arguments = typed.arguments();
  Remarks remarks{typed.warnings()};
  const auto prepared =
      slurm.check(asked.given())
          .and_then([&] { return slurm.enabled() ? Result<>() : asked.check_ram_has_a_lease(); })
          .and_then([&] { return grid.complete(asked, remarks.warnings); })
          .and_then([&] { return asked.complete_command(); })
          .and_then([&] { return asked.finish(); })
          .and_then([&] { return take_commands(submit, file, remarks); })
          .and_then([&] { return slurm.enabled() ? Result<>() : check_work_stays_here(submission, remarks); })
          .and_then([&] { return check_placeholders(submit, remarks.warnings); })
          .and_then([&] { return take_surroundings(submit); })
          .and_then(
              [&] { return slurm.enabled() ? Result<>() : pace_as(submission.program_key, submission); })
          .and_then([&] { return wants_snapshot ? check_snapshot_reaches_all(submit) : Result<>(); })
          .and_then([&] { return submit.is_dry_run ? check_output_files(submission) : Result<>(); });
  if (!prepared) return fail(prepared.error());
  if (auto problem = check_program(submission, typed)) {
    if (slurm.enabled()) problem->message += " (if only the nodes have it, put `env` before it)";
    return explain(*problem);
  }
  if (slurm.enabled() && (submission.request.takes_all_visible || !remarks.naming_cards.empty()))
    remarks.warnings.emplace_back(
        "the command names its own cards, which need not be those that Slurm gives it; leave that variable "
        "out");
  warn_of_hydra(submit, remarks);
  for (const std::string& warning : remarks.warnings) say("warning: " + warning);
  const auto with_hint = [&](Error error) { return asked.with_hint(std::move(error)); };
  if (auto possible = slurm.enabled() ? Result<>() : check_requests(submission, remarks); !possible)
    return fail(with_hint(std::move(possible.error())));
  if (submit.is_dry_run)
    return check_dependencies(submit).and_then([&] { return print_members(submit); }).map([] { return 0; });
  auto snapshot = submit.shares_snapshot ? snapshot_of(same_code_as)
                  : wants_snapshot       ? take_snapshot(submission)
                                         : std::string();
  if (!snapshot) return fail(std::move(snapshot.error()));
  submission.snapshot = std::move(*snapshot);
  if (slurm.enabled()) return slurm.submit(std::move(submit)).map_error(with_hint);
  share_out_cores(submission);
  RunnerLink runner;
  return queue_jobs(runner, std::move(submit)).and_then(print_job_numbers).map([] { return 0; });
}

}  // namespace berth
