#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/hash.hpp"
#include "base/text.hpp"
#include "job/fields.hpp"
#include "job/learned_peaks.hpp"
#include "job/verdict.hpp"
#include "keeper/front.hpp"
#include "os/clock.hpp"
#include "os/log_file.hpp"
#include "programs/berth/commands.hpp"
#include "programs/berth/pacing.hpp"
#include "programs/berth/placeholder_check.hpp"
#include "programs/berth/request_options.hpp"
#include "programs/berth/typed_command.hpp"
#include "ui/console.hpp"

namespace berth {
namespace {

// A report's `ended_by` has words of its own for some causes.
std::string_view word_in_report(Cause cause) {
  switch (cause) {
    case Cause::none: return "itself";
    case Cause::cancelled: return "cancel";
    case Cause::terminated: return "signal";
    case Cause::out_of_ram: return "ram_overrun";
    case Cause::preempted_for_server:
    case Cause::requeued: return "preempted";
    default: return to_string(cause);
  }
}

// The job makes the file, if it has anything to say. Empty if there is no folder that only this user can
// write.
std::optional<std::string> result_path(const Paths& paths, Token token) {
  const std::string folder = paths.starts_by_itself() ? paths.runtime_folder : user_runtime_folder();
  if (!ensure_own_folder(folder)) return std::nullopt;
  return formatted("{}/result-{:x}.json", folder, token);
}

// Each run may replace the report of the last.
Result<> check_report_may_go_to(const std::string& path, bool overwrites) {
  if (path.empty() || overwrites) return {};
  return check_replaceable(path, R"({"lease":)").map_error([](Error error) {
    error.message.insert(0, "--report: ");
    return error;
  });
}

Result<> write_report(const std::string& path, const LeaseRecord& lease, const Outcome& outcome,
                      Attempt attempt) {
  const Shortfall& shortfall = outcome.shortfall;
  attempt.ended_ms = wall_clock_ms(monotonic_now());
  attempt.granted_bytes = lease.bytes_on_each();
  judge(outcome, attempt);
  const std::string json = json_object([&](FieldWriter& field) {
    fields(field("lease", lease.id == 0 ? std::nullopt : std::optional(format_lease_id(lease.id))), attempt);
    field("ended_by", word_in_report(outcome.ended_by))("overrun", outcome.overran)("shared",
                                                                                    outcome.shared_its_card);
    field("refused_bytes", shortfall.refused_bytes);
    field("taken_by", shortfall.taken_by.empty() ? std::nullopt : std::optional(shortfall.taken_by));
  });
  const Fd file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (!file || !write_all(file.get(), json + '\n')) return system_failure("write the report " + quote(path));
  return {};
}

Result<std::string> parse_report_path(std::string_view text) {
  std::string path(text);
  const std::string folder = path.substr(0, path.rfind('/') + 1) + ".";
  if (!path.empty() && access((exists(path) ? path : folder).c_str(), W_OK) == 0) return path;
  return fail(ErrorCode::invalid, "{} cannot be written; name a file in a folder of your own", quote(text));
}

ChosenSize learned_size(const JobSpec& spec) {
  const HolderTraits& extras = spec.request.extras;
  return LearnedPeaks().size_for({.keys = {spec.command_key, spec.program_key},
                                  .max_bytes = extras.max_bytes,
                                  .is_capped = extras.cap == CapWish::on,
                                  .can_run_again = false});
}

void tell_of_size(std::string_view when, const ChosenSize& chosen) {
  say(chosen.size == Size()
          ? "--vram auto is a whole GPU (or what your quota or a service leaves), until this command has "
            "been measured"
          : formatted("{}--vram auto is {}: {}", when, format_size(chosen.size), chosen.origin.explanation));
}

void take_learned_size(const Progress& job, JobSpec& spec, bool is_quiet) {
  const std::string folder = current_folder().value_or("");
  spec.command_key = command_key(folder, spec.command.arguments);
  spec.program_key = program_key(folder, spec.command.arguments);
  const ChosenSize chosen = learned_size(spec);
  job.fill_in(spec.request, chosen);
  if (!is_quiet) tell_of_size("", chosen);
}

// All of an executor's calls run one script, and only their names tell its functions apart.
Result<> pace_by_name(JobSpec& spec) {
  const CommandKey program = program_key(current_folder().value_or(""), spec.command.arguments);
  const JobKind kind = StableHash().add(std::to_string(program)).add(spec.request.name).value();
  spec.request.terms.pace.expected = LearnedPeaks().appetite_of(kind);
  return pace_as(kind, spec).map([&] { share_cores_with_other_calls(spec); });
}

void learn_size(const JobSpec& spec, const LeaseRecord& lease, const Outcome& outcome, bool has_served,
                bool is_quiet) {
  Measurement run = outcome.measurement(lease.bytes_on_each(),
                                        spec.request.terms.size == Size() && !lease.extras.has_leftovers);
  // A server never exits by itself. Once it has answered, its peak is that of a whole run.
  run.succeeded = run.succeeded || (has_served && outcome.ended_by == Cause::stopped);
  LearnedPeaks peaks;
  const bool was_raised = peaks.learn(spec.command_key, run);
  if (is_quiet) return;
  if (was_raised) {
    tell_of_size("next time ", learned_size(spec));
  } else if (run.succeeded && !peaks.find(spec.command_key)) {
    say("no use was measured, as the job was too short or is untracked; give --vram a size to share the GPU");
  }
}

Result<int> exit_like(const Outcome& outcome) {
  if (outcome.refusal) return fail(*outcome.refusal, "{}", outcome.why);
  if (outcome.start_error != 0) say(outcome.why);
  // A shell stops a loop only if its child died of the Ctrl-C, not if it exited with 130.
  if (WIFSIGNALED(outcome.wait_status) && outcome.ended_by != Cause::time_limit)
    die_of(WTERMSIG(outcome.wait_status));
  return outcome.exit_status();
}

Result<int> status_after(const Outcome& outcome, LeaseId lease) {
  if (is_preemption(outcome.ended_by))
    return fail(ErrorCode::preempted,
                "{} has made way; run the command again, or use `berth submit`, which does that",
                format_lease_id(lease));
  if (outcome.found_gpu_in_use) return fail(found_gpu_in_use());
  return exit_like(outcome);
}

}  // namespace

Result<int> run_command(Arguments arguments) {
  Options options(
      "run [OPTIONS] -- COMMAND...",
      "Waits until the memory is free, reserves it, runs the command there, and frees it when the\n"
      "command's last process is gone. The command may use free memory beyond its lease, but not another "
      "job's.");
  options.operands({"COMMAND"});
  JobSpec spec;
  Acquire& request = spec.request;
  Command& command = spec.command;
  RequestOptions asked(options, spec, Holder::job);
  asked.add_command_options(options);
  std::string report_path;
  options.option("report", "FILE", "write how it ended, with its peak, to this file as JSON", report_path,
                 parse_report_path);
  bool is_paced = false;
  options.flag("paced", "wait for room on the GPU and the cores too, as a submitted job does", is_paced);
  bool overwrites = false;
  options.flag("overwrite", "let --report replace a file that is not an earlier report", overwrites);
  auto words = options.parse(arguments, 1, kAnyNumber);
  if (!words) return fail(std::move(words.error()));
  if (overwrites && report_path.empty())
    return fail(ErrorCode::invalid, "--overwrite is for a file that berth writes; add --report FILE");
  if (auto free = check_report_may_go_to(report_path, overwrites); !free)
    return fail(std::move(free.error()));
  const auto serve = ServeLink::take_from_environment();
  if (serve) asked.report_to(*serve);
  if (request.name.empty()) request.name = default_name(*words);
  const TypedCommand typed(std::move(*words));
  command.arguments = typed.arguments();
  if (auto completed = asked.complete_command().and_then([&] { return asked.check_ram_has_a_lease(); });
      !completed)
    return fail(std::move(completed.error()));
  if (const Outcome checked = check_before_start(spec, setting("PATH"), say); checked.start_error != 0)
    return exit_like(checked);
  if (const auto problem = typed.is_plain() ? std::nullopt : typed.check()) return explain(*problem);
  if (serve && !serve->port()) return asked.finish().map([] { return 0; });
  for (const std::string& warning : typed.warnings()) say("warning: " + warning);
  for (const std::string& warning : warn_of_placeholders(command)) say("warning: " + warning);
  command.measured = spec.auto_size || !report_path.empty();
  Progress job{.auto_size = spec.auto_size};
  if (auto paced = is_paced ? pace_by_name(spec) : Result<>(); !paced) return fail(std::move(paced.error()));
  if (spec.auto_size) take_learned_size(job, spec, asked.quiet());

  const Paths paths = client_paths();
  request.token = new_token(paths.socket);
  AttemptFacts facts{.port = serve ? serve->port() : std::nullopt};
  Front front(paths, spec, facts, say);
  const auto prepare = [&](BrokerLink& link) {
    facts.result_path = result_path(paths, request.token);
    return front.prepare_keeper(link, request.token);
  };
  auto admission = spec.needs_lease()
                       ? asked.wait(paths, prepare)
                       : asked.finish().and_then([&] { return front.prepare_without_lease(); });
  if (!admission && admission.error().code == ErrorCode::never_fits && spec.auto_size &&
      std::exchange(request.terms.size, Size()) != Size())
    admission = asked.wait(paths, prepare);
  if (!admission) return fail(std::move(admission.error()));
  const LeaseRecord& lease = admission->granted.lease;
  if (!report_path.empty()) job.begin_attempt(lease);
  auto outcome = front.run(std::move(admission->link), admission->granted, asked.quiet(),
                           serve ? serve->descriptor() : -1);
  if (!outcome) return fail(outcome.error());
  if (facts.result_path) {
    outcome->read_result(*facts.result_path);
    unlink(facts.result_path->c_str());
  }
  if (outcome->lingering && !asked.quiet() && spec.needs_lease()) {
    say(formatted("the command left processes behind, which keep {0}; `berth cancel {0}` ends them",
                  format_lease_id(lease.id)));
  }
  if (spec.auto_size) learn_size(spec, lease, *outcome, serve && serve->became_ready(), asked.quiet());
  // The job may have made a file of that name meanwhile.
  const auto written = check_report_may_go_to(report_path, overwrites).and_then([&] {
    return report_path.empty() ? Result<>() : write_report(report_path, lease, *outcome, job.latest);
  });
  if (!written) say(written.error().message);
  return status_after(*outcome, lease.id);
}

}  // namespace berth
