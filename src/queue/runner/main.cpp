#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.hpp"
#include "os/file_lock.hpp"
#include "os/log.hpp"
#include "os/signals.hpp"
#include "os/socket.hpp"
#include "queue/fields.hpp"
#include "queue/runner/runner.hpp"

namespace berth {
namespace {

constexpr int kRunnerFailed = 125;
constexpr std::string_view kRunnerUsage =
    "Usage: berth-runner --foreground\n"
    "Runs your submitted jobs, and exits when none is left. `berth` starts one by itself when it needs to.\n"
    "  --foreground  stay in the foreground, as a service manager wants\n"
    "  --version     print the version\n";

// SQLite syncs the store's own folder, but not the new ones above it.
void sync_folders_above(std::string path) {
  while (path.rfind('/') != std::string::npos) {
    path.resize(path.rfind('/'));
    fsync(Fd(open((path + "/").c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)).get());
  }
}

Result<std::unique_ptr<Runner>> make_runner(const QueuePaths& paths, bool is_detached) {
  umask(077);
  if (chdir("/") != 0) return system_failure("leave the current folder");
  for (const std::string& folder : {paths.folder, paths.logs_folder(), paths.attempts_folder()}) {
    if (auto made = ensure_own_folder(folder); !made) return fail(std::move(made.error()));
  }
  if (is_detached) {
    const Fd log(
        open(paths.runner_log().c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0600));
    if (log) dup2(log.get(), STDERR_FILENO);
  }
  const bool is_new = !exists(paths.store());
  // The last runner may have been killed between writing a submission and syncing it.
  fsync(Fd(open((paths.store() + "-wal").c_str(), O_RDONLY | O_CLOEXEC)).get());
  auto store = JobStore::open(paths.store());
  if (!store) return fail(std::move(store.error()));
  if (is_new) sync_folders_above(paths.folder);
  auto listener = listen_at(paths.socket, 0600);
  if (!listener) return fail(std::move(listener.error()));
  return std::make_unique<Runner>(paths, std::move(*store), std::move(*listener));
}

int serve_queue(bool is_detached) {
  // Keepers inherit these, and jobs must find every signal as a new login would.
  set_signal_mask(all_signals());
  for (int signal = 1; signal < NSIG; ++signal) std::signal(signal, SIG_DFL);
  set_mark(kDaemonMark);
  const QueuePaths paths = queue_paths();
  const Result<Fd> lock = is_detached ? detach_with_lock() : take_runner_lock(paths);
  if (lock && !*lock) {
    log_line("another runner is serving this queue");
    return 0;
  }
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  const auto runner = lock ? make_runner(paths, is_detached) : fail(lock.error());
  if (is_detached) {
    write_all(STDOUT_FILENO, frame(pack(runner ? RunnerReply(Agreed{}) : RunnerReply(runner.error()))));
    dup2(STDIN_FILENO, STDOUT_FILENO);
  }
  if (!runner) {
    log_line(runner.error().message);
    return kRunnerFailed;
  }
  (*runner)->run();
  return 0;
}

}  // namespace
}  // namespace berth

int main(int count, char** words) {
  using namespace berth;
  const std::string_view word = count == 2 ? words[1] : "";
  if (word == "--help" || word == "-h") return write_all(STDOUT_FILENO, kRunnerUsage) ? 0 : kRunnerFailed;
  if (word == "--version")
    return write_all(STDOUT_FILENO, "berth-runner " BERTH_VERSION "\n") ? 0 : kRunnerFailed;
  if (word != "--foreground" && word != "--detach") {
    write_all(STDERR_FILENO, kRunnerUsage);
    return kRunnerFailed;
  }
  try {
    plug_standard_descriptors();
    return serve_queue(word == "--detach");
  } catch (const std::exception& error) {
    // The store has every job, and the next client starts another runner.
    log_line(formatted("the runner failed: {}", error.what()));
    return kRunnerFailed;
  }
}
