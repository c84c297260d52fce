// Whether submitted jobs can start, and would last. It starts no runner, since that would start jobs.
#include <unistd.h>

#include <filesystem>

#include "base/text.hpp"
#include "os/logout.hpp"
#include "os/users.hpp"
#include "programs/doctor/checks.hpp"
#include "queue/client/runner_link.hpp"
#include "queue/client/runner_start.hpp"

namespace berth {
namespace {

constexpr Bytes kLeastFreeSpace = 64 * kMiB;

// False if there is none.
bool check_runner(RunnerLink& runner, const Chart& chart) {
  const auto connected = runner.try_connect();
  if (!connected) {
    chart.add(finding_from(Topic::queue, Level::problem, connected.error().message, "have it removed"));
    return false;
  }
  if (!*connected) {
    chart.ok(Topic::queue, "no runner is running; the next command about submitted jobs starts one");
    return false;
  }
  const pid_t pid = runner.process().pid;
  const std::string name = formatted("your runner (pid {})", pid);
  const std::string restart = formatted("{}; running jobs outlive it, and `berth jobs` starts another",
                                        pid == 0 ? "kill berth-runner" : formatted("run `kill -9 {}`", pid));
  chart.rely_on(Topic::queue, name, restart);
  const auto count = runner.ask<JobCount>(CountJobs{{JobRange()}});
  if (!count) {
    chart.add(finding_from(Topic::queue, Level::problem, count.error().message, restart));
  } else if (!count->problem.empty()) {
    chart.add(finding_from(Topic::queue, Level::problem, "no submitted job starts: " + count->problem,
                           "see " + runner.paths().runner_log()));
  } else if (!count->warning.empty()) {
    chart.add(finding_from(Topic::queue, Level::warning, count->warning, "run `berth doctor --gpu`"));
  } else {
    const std::string jobs = count->tally.describe();
    chart.ok(Topic::queue, formatted("{}: {}", name, jobs.empty() ? "no jobs" : jobs));
  }
  return true;
}

// Jobs live where their runner does: the one that runs, else the one that the next submit would start.
void check_logout(const Site& site, const QueuePaths& paths, pid_t runner, const Chart& chart) {
  const std::string& proc = site.config.devices.roots.procfs;
  const std::string process = runner == 0 ? "self" : std::to_string(runner);
  const std::string cgroup = runner == 0 && runner_unit_is_enabled(paths)
                                 ? formatted("/user@{}.service", getuid())
                                 : read_file(formatted("{}/{}/cgroup", proc, process)).value_or("");
  const std::string root = proc.ends_with("/proc") ? proc.substr(0, proc.rfind('/')) : "";
  if (const auto warning = logout_warning(find_user(getuid()).value_or(User{}).name, cgroup, root))
    chart.add(finding_from(Topic::queue, Level::warning, *warning, "run `loginctl enable-linger`"));
}

void check_space(const QueuePaths& paths, const Chart& chart) {
  std::error_code failure;
  const auto space = std::filesystem::space(paths.folder, failure);
  if (failure || space.available >= kLeastFreeSpace) return;
  chart.warning(
      Topic::queue,
      formatted("only {} is free for the jobs and logs in {}", format_bytes(space.available), paths.folder),
      "make room; `berth clean` removes the logs of finished jobs");
}

}  // namespace

void check_queue(const Site& site, const Chart& chart) {
  RunnerLink runner;
  check_space(runner.paths(), chart);
  const bool has_runner = check_runner(runner, chart);
  check_logout(site, runner.paths(), has_runner ? runner.process().pid : 0, chart);
}

}  // namespace berth
