#include "client/broker_start.hpp"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <mutex>
#include <thread>

#include "base/text.hpp"
#include "berth/lease.hpp"
#include "client/broker_link.hpp"
#include "client/lease_variables.hpp"
#include "os/capture.hpp"
#include "os/clock.hpp"
#include "os/file_lock.hpp"
#include "os/process.hpp"
#include "os/socket.hpp"
#include "os/spawn.hpp"

namespace berth {
namespace {

// The broker needs whatever the driver's library reads, which cannot be listed; but it outlives this process
// and has no use for its credentials.
Environment broker_environment(const Paths& paths) {
  Environment environment = Environment::inherited();
  drop_lease_variables(environment);
  std::erase_if(environment.entries(), [](const std::string& entry) {
    const std::string name = lowercase(entry.substr(0, entry.find('=')));
    return std::ranges::any_of(std::array{"token", "secret", "key", "passw", "credential", "auth_sock"},
                               [&](const char* word) { return name.find(word) != std::string::npos; });
  });
  // As it was when these paths were made: a relative one may mean another folder by now.
  if (const auto board = setting("BERTH_BOARD"); board && !board->starts_with('/'))
    environment.set("BERTH_BOARD", formatted("{}/{}", current_folder().value_or(""), *board));
  if (paths.scope == Paths::Scope::home)
    environment.set("BERTH_HOME", paths.config.substr(0, paths.config.rfind('/')));
  return environment;
}

struct ChosenProgram {
  std::mutex mutex;
  std::string path;
};

ChosenProgram& chosen_program() {
  // Never destroyed: a lease's thread may start a broker while the program exits.
  static auto* const chosen = new ChosenProgram;
  return *chosen;
}

std::string broker_program() {
  std::vector<std::string> candidates;
  {
    const std::lock_guard lock(chosen_program().mutex);
    if (!chosen_program().path.empty()) return chosen_program().path;
  }
  if (const auto folder = library_folder())
    candidates = {*folder + "/../bin/berthd", *folder + "/../../bin/berthd", *folder + "/berthd"};
  candidates.push_back(sibling_program("berthd"));
#ifdef BERTH_BROKER_FALLBACK
  candidates.emplace_back(BERTH_BROKER_FALLBACK);
#endif
  const auto found = std::ranges::find_if(candidates, exists);
  return found != candidates.end() ? *found : "berthd";
}

}  // namespace

void set_broker_program(std::string path) {
  const std::lock_guard lock(chosen_program().mutex);
  chosen_program().path = std::move(path);
}

Result<Fd> take_broker_lock(const Paths& paths) {
  return ensure_own_folder(paths.runtime_folder).and_then([&] { return try_lock_file(paths.lock()); });
}

void end_with_allocation(const Paths& paths) {
  if (paths.allocation.empty()) return;
  const std::string broker = broker_program();
  const std::string program = broker.substr(0, broker.rfind('/') + 1) + "berth-slurm";
  const Fd null(open("/dev/null", O_RDWR | O_CLOEXEC));
  const auto child = spawn({.program = program,
                            .arguments = {program, "slurm", "watch"},
                            .environment = broker_environment(paths),
                            .reset_signals = true,
                            .own_process_group = true,
                            .input = null.get(),
                            .output = null.get(),
                            .errors = null.get()});
  // It forks and exits at once. Where it is not installed, the daemons still end when they are idle.
  if (child) waitpid(*child, nullptr, 0);
}

// The broker writes one message, `done` or `refused`.
Result<> read_broker_report(int pipe) {
  LineBuffer report;
  while (wait_readable(pipe, monotonic_now() + std::chrono::seconds(1)) &&
         report.fill_from(pipe) != LineBuffer::Fill::ended) {
    const auto line = report.next_line();
    if (!line) continue;
    const auto message = decode_broker_message(*line);
    if (!message) return fail(ErrorCode::unavailable, "berthd failed to start: {}", printable(*line, 300));
    if (const auto* refused = std::get_if<Refused>(&*message)) return fail(refused->error);
    break;
  }
  return {};
}

Result<Fd> launch_broker(const Paths& paths) {
  // The lock is taken here and handed on, so that a hundred first uses start one process, not a hundred.
  auto lock = take_broker_lock(paths);
  if (!lock) return fail(std::move(lock.error()));
  if (!*lock) return Fd();
  auto report = make_pipe();
  if (!report) return fail(std::move(report.error()));

  const std::string program = broker_program();
  const auto child = spawn({.program = program,
                            .arguments = {program, "--detach"},
                            .environment = broker_environment(paths),
                            .reset_signals = true,
                            .own_process_group = true,
                            .input = lock->get(),
                            .output = report->writer.get(),
                            .errors = report->writer.get()});
  if (!child) {
    return fail(ErrorCode::unavailable, "cannot start {}: {}; install berthd beside berth, or on PATH",
                quote(program), errno_text(child.error()));
  }
  lock->reset();
  report->writer.reset();
  // It forks and exits at once.
  waitpid(*child, nullptr, 0);
  end_with_allocation(paths);
  return std::move(report->reader);
}

bool may_restart_broker(const Paths& paths) {
  if (!paths.allocation.empty()) return exists(paths.runtime_folder);
  return paths.scope == Paths::Scope::user ||
         (paths.scope == Paths::Scope::home && (exists(paths.lock()) || exists(paths.store())));
}

void note_version_in_lock(int lock) {
  if (ftruncate(lock, 0) == 0) write_all(lock, formatted("{} {}", getpid(), BERTH_VERSION));
}

bool is_outdated_broker(const Paths& paths, int socket) {
  const auto peer = peer_of(socket);
  const auto note = read_file(paths.lock(), 64);
  if (!peer || peer->uid != geteuid() || !note) return false;
  // Before version 0.2.0 a broker wrote nothing there, so the note may be that of an earlier broker.
  const std::string own_pid = formatted("{} ", peer->pid);
  if (note->starts_with(own_pid)) return strverscmp(note->c_str() + own_pid.size(), BERTH_VERSION) < 0;
  const auto process = read_process(peer->pid);
  // The note of a broker in another pid namespace has a pid that means nothing here.
  return process && process->name == "berthd" && pid_namespace(peer->pid) == pid_namespace(getpid());
}

Result<Fd> replace_broker(const Paths& paths, int socket) {
  const auto process = read_process(peer_of(socket).value_or(Credentials{}).pid);
  // While it holds the connection open, its pid cannot have become another's.
  if (process && !wait_readable(socket, kLongAgo)) send_signal(process->id, SIGTERM);
  // The keepers of its jobs would start their own version again, so the lock is tried often.
  for (const Time deadline = monotonic_now() + std::chrono::seconds(1);;) {
    auto report = launch_broker(paths);
    if (!report || *report || monotonic_now() >= deadline) return report;
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
}

}  // namespace berth
