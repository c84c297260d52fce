#include "broker/shell/event_commands.hpp"

#include "base/text.hpp"
#include "os/capture.hpp"
#include "os/log.hpp"
#include "os/spawn.hpp"
#include "protocol/fields.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

constexpr size_t kMaxBacklog = 256;
constexpr Duration kCommandTimeout = 30s;

// The event's data goes only here and to stdin: never into a command line, where a job's name could become
// code.
Environment environment_for(const Event& event) {
  Environment environment = Environment::inherited();
  environment.apply(
      {{"BERTH_EVENT", std::string(to_string(event.kind))},
       {"BERTH_EVENT_MESSAGE", printable(event.message)},
       {"BERTH_EVENT_DEVICE", event.device},
       {"BERTH_EVENT_LEASE", event.lease == 0 ? std::nullopt : std::optional(format_lease_id(event.lease))},
       {"BERTH_EVENT_NAME", event.name},
       {"BERTH_EVENT_FROM", event.from},
       {"BERTH_EVENT_TO", event.to}});
  return environment;
}

}  // namespace

void EventCommands::run_for(const Event& event) {
  for (size_t index = 0; index < config_.event_commands.size(); ++index) {
    if (std::ranges::count(config_.event_commands[index].kinds, event.kind) > 0) run(index, event);
  }
}

void EventCommands::run(size_t index, const Event& event) {
  Runner& runner = runners_[index];
  if (*runner.backlog >= kMaxBacklog)
    return log_line(formatted("an on_event command is {} events behind, and misses this one", kMaxBacklog));
  ++*runner.backlog;
  runner.worker.run([backlog = runner.backlog, command = config_.event_commands[index].command, event] {
    const auto ran = capture(command, environment_for(event), to_json(event) + '\n', kCommandTimeout);
    if (!ran) log_line("an on_event command failed: " + ran.error().message);
    if (ran && ran->wait_status != 0) {
      log_line(formatted("an on_event command failed with {}: {}", describe_wait_status(ran->wait_status),
                         printable(trim(ran->output), 300)));
    }
    --*backlog;
  });
}

}  // namespace berth
