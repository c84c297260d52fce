#include <fcntl.h>
#include <malloc.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <span>

#include "base/command_help.hpp"
#include "base/text.hpp"
#include "broker/shell/broker.hpp"
#include "client/broker_start.hpp"
#include "os/file_lock.hpp"
#include "os/log.hpp"
#include "os/signals.hpp"

namespace berth {
namespace {

constexpr int kFailed = 125;
constexpr rlim_t kLeastOpenFiles = 128;
CommandHelp broker_help() {
  return {"berthd [--system]",
          "Runs berth's broker in the foreground. `berth` starts one by itself when it needs to.",
          {{"system", "", "serve every user of this host"}, {"version", "", "print the version"}}};
}

struct Options {
  bool system = false;
  /// How `berth` starts it: the lock is on stdin, and stdout takes one message that says how the start went.
  bool detach = false;
};

Result<Fd> lock_in_foreground(const Paths& paths) {
  set_mark(kDaemonMark);
  if (paths.scope == Paths::Scope::system) mkdir(paths.runtime_folder.c_str(), 0755);
  auto lock = take_broker_lock(paths);
  if (!lock || *lock) return lock;
  return fail(ErrorCode::invalid, "a broker is already running at {}; stop it with `berth broker stop`",
              quote(paths.socket));
}

Result<BrokerSetup> prepare(const Paths& paths, const Options& options) {
  umask(077);
  if (chdir("/") != 0) return system_failure("leave the current folder");
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  setrlimit(RLIMIT_NOFILE, &files);

  if (files.rlim_max < kLeastOpenFiles) {
    return fail(ErrorCode::system,
                "the hard limit on open files, {}, is too low for a broker; start it where `ulimit -Hn` is "
                "at least {}",
                files.rlim_max, kLeastOpenFiles);
  }
  if (auto folder = make_folder(paths.state_folder); !folder) return fail(std::move(folder.error()));
  if (options.detach) log_to(paths.log());
  StoredState stored;
  auto store = LeaseStore::open(paths.store(), boot_id(), stored);
  if (!store) return fail(std::move(store.error()));
  ConfigFile config(paths.config, paths.state_folder + "/last-good-config.toml");
  // A typo must not leave running jobs with no broker to show or cancel them.
  if (config.problem() && stored.leases.empty()) return fail(*config.problem());
  auto listener = listen_at(paths.socket, options.system ? 0666 : 0600);
  if (!listener) return fail(std::move(listener.error()));
  return BrokerSetup{
      paths, std::move(config), std::move(*store), std::move(stored), std::move(*listener), options.detach};
}

int serve(const Options& options) {
  // Each reader's thread would otherwise keep a heap of its own.
  mallopt(M_ARENA_MAX, 1);
  // Fixed, so that the memory of a long answer goes back to the system.
  mallopt(M_MMAP_THRESHOLD, 1 << 20);
  mallopt(M_TRIM_THRESHOLD, 1 << 20);
  // Before any thread starts. The loop reads the first two; a write then fails instead of raising the others.
  set_signal_mask(signal_set({SIGTERM, SIGINT, SIGHUP, SIGPIPE, SIGXFSZ}));
  const Paths paths = options.system ? system_paths() : own_paths();
  const Result<Fd> lock = options.detach ? detach_with_lock() : lock_in_foreground(paths);
  if (lock) note_version_in_lock(lock->get());
  auto setup = lock ? prepare(paths, options) : fail(lock.error());
  if (options.detach) {
    write_all(STDOUT_FILENO, encode(setup ? BrokerMessage(Done{}) : Refused{0, setup.error()}));
    dup2(STDIN_FILENO, STDOUT_FILENO);
  } else if (!setup) {
    write_all(STDERR_FILENO,
              formatted("berthd: {}: {}\n", to_string(setup.error().code), setup.error().message));
  }
  if (!setup) return kFailed;
  log_line(formatted("berthd {} (pid {}) listens at {}", BERTH_VERSION, getpid(), paths.socket));
  Broker broker(std::move(*setup));
  broker.run();
  // Not a return: a thread may be stuck in a driver, and must not see the process taken apart around it.
  _exit(0);
}

}  // namespace
}  // namespace berth

int main(int count, char** words) {
  using namespace berth;
  Options options;
  for (const std::string_view word : std::span(words, static_cast<size_t>(count)).subspan(1)) {
    if (word == "--system" || word == "--detach") {
      (word == "--system" ? options.system : options.detach) = true;
    } else if (!help_asked_by(word, broker_help()).empty() || word == "--version") {
      return write_all(STDOUT_FILENO, word == "--version" ? "berthd " BERTH_VERSION "\n"
                                                          : help_asked_by(word, broker_help()))
                 ? 0
                 : kFailed;
    } else {
      write_all(STDERR_FILENO,
                formatted("berthd: invalid: {} is not an option; see berthd --help\n", quote(word)));
      return kFailed;
    }
  }
  try {
    return serve(options);
  } catch (const std::exception& error) {
    // The store has every lease, and the next client starts another broker.
    log_line(formatted("the broker failed: {}", error.what()));
    _exit(kFailed);
  }
}
