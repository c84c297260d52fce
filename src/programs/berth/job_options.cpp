#include "programs/berth/job_options.hpp"

#include "base/text.hpp"
#include "job/command_reading.hpp"
#include "ui/console.hpp"

namespace berth {
namespace {

Result<VisibleAs> parse_visible_as(std::string_view text) {
  if (text == "index") return VisibleAs::index;
  if (text == "uuid") return VisibleAs::uuid;
  return fail(ErrorCode::invalid, "{} is not a way to name GPUs; use index or uuid", quote(text));
}

Result<std::string> parse_shell_command(std::string_view text) {
  if (trim(text).empty())
    return fail(ErrorCode::invalid, "the command is empty; give one for the shell, in quotes");
  return std::string(text);
}

}  // namespace

void add_job_options(Options& options, Command& command, Acquire& request) {
  command.shell = find_shell();
  options.flag("port", "give it a free TCP port, as {port}, $BERTH_PORT and $MASTER_PORT",
               command.wants_port);
  options.option("visible-as", "HOW", "name GPUs to the job by index or by uuid", command.visible_as,
                 parse_visible_as);
  options.option("on-cancel", "COMMAND", "a shell command to run when the job is cancelled or out of time",
                 command.on_cancel, parse_shell_command);
  options.flag("start-alone", "hold other starts on its GPUs until its use has settled",
               request.terms.starts_alone);
  options.option("ready", "COMMAND", "start alone until this shell command passes", command.ready,
                 parse_shell_command);
  options.option("ready-timeout", "DURATION", "start alone for at most this long (default: 10m)",
                 request.extras.ready_timeout, parse_duration);
  options.option("on-demand", "COMMAND",
                 "for a --service: a shell command that frees its memory for a waiter", command.on_demand,
                 parse_shell_command);
  options.stop_at_command();
}

Result<> complete_request(RequestOptions& asked, const Command& command) {
  Acquire& request = asked.request();
  const CommandReading reading = read_command(command.arguments);
  if (auto waits = reading.check_waits_for_its_work(); !waits) return waits;
  asked.set_command(reading);
  if (!command.on_demand.empty() && !request.terms.service) {
    return fail(ErrorCode::invalid, "--on-demand is for a server that outlives its waiters; add --service");
  }
  if (reading.handover.kind == Handover::Kind::attached) request.terms.untracked = true;
  if (!command.ready.empty() || request.extras.ready_timeout != kForever) request.terms.starts_alone = true;
  request.extras.has_ready_command = !command.ready.empty();
  request.extras.has_on_demand_command = !command.on_demand.empty();
  return {};
}

}  // namespace berth
