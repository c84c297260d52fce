#include <unistd.h>

#include "base/text.hpp"
#include "os/clock.hpp"
#include "os/file_lock.hpp"
#include "os/process.hpp"
#include "programs/slurm/commands.hpp"
#include "programs/slurm/node.hpp"
#include "slurm/tools.hpp"

namespace berth::slurm {
namespace {

using namespace std::chrono_literals;

constexpr Duration kLongestPause = 30s;

// The daemon of the job's oldest step on this node, by the title that it gives itself.
std::optional<ProcessId> oldest_step(const std::string& job) {
  const std::string title = formatted("slurmstepd: [{}.", job);
  std::optional<ProcessId> oldest;
  for_each_process([&](const Process& process) {
    if (process.ended || process.name != "slurmstepd" || (oldest && oldest->start <= process.id.start))
      return;
    if (read_file(formatted("/proc/{}/cmdline", process.id.pid)).value_or("").starts_with(title))
      oldest = process.id;
  });
  return oldest;
}

// While the controller is down, jobs run on.
bool is_over(const std::string& job) {
  // For the last task of an array, the job's id alone would mean the whole array.
  const auto array = setting("SLURM_ARRAY_JOB_ID");
  const auto row =
      Tools(Environment::inherited())
          .job(array ? formatted("{}_{}", *array, setting("SLURM_ARRAY_TASK_ID").value_or("")) : job);
  if (!row) return false;
  const auto restarts = to_integer<std::uint32_t>(setting("SLURM_RESTART_COUNT").value_or("0"));
  return !*row || (*row)->has_ended() || (*row)->state == "COMPLETING" || (*row)->restarts > restarts;
}

// False if the folder was removed first: then someone else has cleared up.
bool wait_while(const Paths& paths, std::optional<ProcessId> step, Time deadline) {
  const Fd ended = step ? open_pidfd(*step) : Fd();
  while (exists(paths.runtime_folder)) {
    if (step ? !living(*step) : monotonic_now() >= deadline) return true;
    std::ignore = wait_readable(ended.get(), std::min(monotonic_now() + 1s, deadline));
  }
  return false;
}

// Slurm ends a job's daemons itself only where it tracks processes by cgroup. While a step runs here, the
// controller is not asked; between the steps of an `salloc` it has to be.
bool wait_for_the_end(const Paths& paths) {
  for (Duration pause = 100ms;; pause = std::min(2 * pause, kLongestPause)) {
    const auto step = oldest_step(paths.allocation);
    if (step) pause = 100ms;
    if (!wait_while(paths, step, step ? kNever : monotonic_now() + pause)) return false;
    if (is_over(paths.allocation)) return true;
  }
}

}  // namespace

Result<int> watch_command(Arguments /*arguments*/) {
  const Paths paths = own_paths();
  if (paths.allocation.empty())
    return fail(ErrorCode::invalid,
                "`berth slurm watch` is for berth's own use, inside a Slurm job with GPUs");
  set_mark(kDaemonMark);
  close_all_except({});
  const auto lock = try_lock_file(paths.runtime_folder + "/watch.lock");
  if (!lock || !*lock || fork() != 0) return 0;
  setsid();
  if (chdir("/") == 0 && wait_for_the_end(paths)) clear_allocation(paths);
  return 0;
}

}  // namespace berth::slurm
