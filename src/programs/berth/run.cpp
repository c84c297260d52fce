#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.hpp"
#include "keeper/front.hpp"
#include "programs/berth/auto_size.hpp"
#include "programs/berth/commands.hpp"
#include "programs/berth/job_options.hpp"
#include "programs/berth/mps_options.hpp"
#include "programs/berth/request_options.hpp"
#include "programs/berth/typed_command.hpp"
#include "ui/console.hpp"

namespace berth {
namespace {

// The job makes the file, if it has anything to say. Empty if there is no folder that only this user can
// write.
std::optional<std::string> result_path(const Paths& paths, Token token) {
  const std::string folder = paths.starts_by_itself() ? paths.runtime_folder : user_runtime_folder();
  if (!ensure_own_folder(folder)) return std::nullopt;
  return formatted("{}/result-{:x}.json", folder, token);
}

bool job_found_gpu_in_use(const std::optional<std::string>& path) {
  const auto text = path ? read_file(*path) : std::nullopt;
  if (!text) return false;
  unlink(path->c_str());
  return decode_job_result(*text) == ErrorCode::gpu_in_use;
}

Result<> write_report(const std::string& path, const LeaseRecord& lease, const Outcome& outcome) {
  constexpr std::array kEndedBy{"itself", "time_limit", "overrun", "cancel", "signal", "ram_overrun"};
  const std::string json = formatted(
      R"({{"lease":"{}","exit_code":{},"ended_by":"{}","bytes":{},"peak_bytes":{},"overrun":{}}})"
      "\n",
      format_lease_id(lease.id), outcome.exit_status(), kEndedBy.at(static_cast<size_t>(outcome.ended_by)),
      bytes_on_each(lease), outcome.peak ? std::to_string(*outcome.peak) : "null", outcome.overran);
  const Fd file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (!file || !write_all(file.get(), json)) return system_failure("write the report " + quote(path));
  return {};
}

Result<std::string> parse_report_path(std::string_view text) {
  const std::string path(text);
  const std::string folder = path.substr(0, path.rfind('/') + 1) + ".";
  if (!path.empty() && access((exists(path) ? path : folder).c_str(), W_OK) == 0) return path;
  return fail(ErrorCode::invalid, "{} cannot be written; name a file in a folder of your own", quote(text));
}

int exit_like(const Outcome& outcome, const Command& command) {
  if (outcome.start_error != 0) return explain(cannot_run(command.arguments[0], outcome.start_error));
  // A shell stops a loop only if its child died of the Ctrl-C, not if it exited with 130.
  if (WIFSIGNALED(outcome.wait_status) && outcome.ended_by != Outcome::EndedBy::time_limit)
    die_of(WTERMSIG(outcome.wait_status));
  return outcome.exit_status();
}

}  // namespace

Result<int> run_command(Arguments arguments) {
  Options options(
      "run [OPTIONS] -- COMMAND...",
      "Waits until the memory is free, reserves it, runs the command there, and frees it when the\n"
      "command's last process is gone. A lease is a promise that berth watches, not a hard cap.");
  RequestOptions asked(options, Holder::job);
  Acquire& request = asked.request();
  Command command;
  add_job_options(options, command, request);
  std::string report_path;
  options.option("report", "FILE", "write how it ended, with its peak, to this file as JSON", report_path,
                 parse_report_path);
  MpsOptions mps(options);
  auto words = options.parse(arguments, 1, kAnyNumber);
  if (!words) return fail(std::move(words.error()));
  if (request.name.empty()) request.name = default_name(*words);
  const TypedCommand typed(std::move(*words));
  command.arguments = typed.arguments();
  if (auto completed = complete_request(asked, command); !completed)
    return fail(std::move(completed.error()));
  auto program = find_program(command.arguments[0]);
  if (!program) return explain(program.error());
  if (const auto problem = typed.is_plain() ? std::nullopt : typed.check()) return explain(*problem);
  for (const std::string& warning : typed.warnings()) say("warning: " + warning);
  command.program = std::move(*program);
  command.measured = asked.is_auto() || !report_path.empty();
  std::optional<AutoSize> auto_size;
  if (asked.is_auto()) auto_size.emplace(asked, command.arguments);
  if (auto prepared = mps.prepare(request); !prepared) return fail(std::move(prepared.error()));
  // The daemon may number the devices differently.
  if (mps.enabled() && command.visible_as == VisibleAs::automatic) command.visible_as = VisibleAs::uuid;

  const Paths paths = client_paths();
  request.token = new_token(paths.socket);
  Front front(paths, command, say);
  std::optional<std::string> result_file;
  const auto prepare = [&](BrokerLink& link) {
    return front.prepare_keeper(link, request.token).map([&] {
      result_file = result_path(paths, request.token);
    });
  };
  auto admission = asked.wait(paths, prepare);
  if (!admission && admission.error().code == ErrorCode::never_fits && auto_size && auto_size->fall_back())
    admission = asked.wait(paths, prepare);
  if (!admission) return fail(std::move(admission.error()));
  const LeaseRecord& lease = admission->granted.lease;
  auto variables = mps.apply(lease);
  if (!variables) {
    admission->link.tell(Finish{lease.id});
    return fail(std::move(variables.error()));
  }
  variables->push_back({"BERTH_RESULT", result_file});
  if (const auto why = asked.quiet()
                           ? std::nullopt
                           : explain_card_names(admission->granted, command.visible_as, command.arguments))
    say(*why);

  const auto outcome = front.run(std::move(admission->link), admission->granted, *variables);
  if (!outcome) return fail(outcome.error());
  if (outcome->lingering && !asked.quiet()) {
    say(formatted("the command left processes behind, which keep {0}; `berth cancel {0}` ends them",
                  format_lease_id(lease.id)));
  }
  if (auto_size) auto_size->learn(lease, *outcome);
  if (auto written = report_path.empty() ? Result<>() : write_report(report_path, lease, *outcome); !written)
    say(written.error().message);
  if (job_found_gpu_in_use(result_file)) return fail(found_gpu_in_use());
  return exit_like(*outcome, command);
}

}  // namespace berth
