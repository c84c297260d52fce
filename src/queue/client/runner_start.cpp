#include "queue/client/runner_start.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include "client/broker_start.hpp"
#include "os/capture.hpp"
#include "os/paths.hpp"
#include "os/spawn.hpp"
#include "queue/fields.hpp"
#include "queue/frames.hpp"

namespace berth {
namespace {

// Jobs bring their own; this one is for a broker that the runner has to start. The runner leaves this folder.
Environment runner_environment() {
  Environment environment = Environment::inherited();
  drop_lease_variables(environment);
  if (setting("BERTH_HOME")) environment.set("BERTH_HOME", user_state_folder());
  if (setting("BERTH_SOCKET")) environment.set("BERTH_SOCKET", client_paths().socket);
  return environment;
}

// It sends one reply: an Error if it cannot start.
Result<bool> await_start(int pipe, Time deadline) {
  FrameReader report;
  while (wait_readable(pipe, deadline) && report.fill_from(pipe)) {
    const auto payload = report.next();
    if (auto reply = payload ? unpack<RunnerReply>(*payload) : std::nullopt)
      return std::holds_alternative<Error>(*reply) ? fail(std::get<Error>(*reply)) : Result<bool>(true);
  }
  return false;
}

}  // namespace

Result<bool> start_runner(const QueuePaths& paths, Time deadline, const std::string& program) {
  auto lock = take_runner_lock(paths);
  if (!lock || !*lock) return lock.map([](const Fd&) { return false; });
  auto report = make_pipe();
  if (!report) return fail(std::move(report.error()));
  Spawn runner{.program = program, .environment = runner_environment()};
  runner.arguments = {runner.program, "--detach"};
  runner.reset_signals = runner.own_process_group = true;
  runner.input = lock->get();
  runner.output = report->writer.get();
  const auto child = spawn(runner);
  if (!child) {
    return fail(ErrorCode::unavailable, "cannot start {}: {}; install it beside berth", runner.program,
                errno_text(child.error()));
  }
  lock->reset();
  report->writer.reset();
  int status = 0;
  // It forks and exits at once.
  if (waitpid(*child, &status, 0) == *child && WIFEXITED(status) && WEXITSTATUS(status) != 0)
    return fail(ErrorCode::unavailable, "{} failed to start; install berth again", runner.program);
  end_with_allocation(own_paths());
  return await_start(report->reader.get(), deadline);
}

bool runner_unit_is_enabled(const QueuePaths& paths) {
  const std::string config =
      setting("XDG_CONFIG_HOME").value_or(formatted("{}/.config", setting("HOME").value_or("")));
  return paths.is_default && exists(config + "/systemd/user/default.target.wants/berth-runner.service");
}

bool start_runner_unit(const QueuePaths& paths) {
  if (!runner_unit_is_enabled(paths)) return false;
  Environment environment = Environment::inherited();
  // cron does not set it.
  if (!environment.get("XDG_RUNTIME_DIR"))
    environment.set("XDG_RUNTIME_DIR", formatted("/run/user/{}", getuid()));
  const auto started = capture({"systemctl", "--user", "start", "berth-runner.service"},
                               std::move(environment), "", std::chrono::seconds(10));
  return started && started->wait_status == 0;
}

}  // namespace berth
