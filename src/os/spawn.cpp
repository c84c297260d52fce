#include "os/spawn.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>

#include "os/signals.hpp"

namespace berth {
namespace {

// Runs on the parent's memory, so it makes system calls and nothing else.
[[noreturn]] void become(const Spawn& what, char* const* arguments, char* const* environment,
                         volatile int& failure) {
  if (what.before_exec && !what.before_exec()) {
    failure = EAGAIN;
    _exit(127);
  }
  if (what.reset_signals) {
    for (int number = 1; number < NSIG; ++number) signal(number, SIG_DFL);
  }
  if (what.ignore_children) signal(SIGCHLD, SIG_IGN);
  if (what.own_process_group) setpgid(0, 0);
  if (what.ends_with_parent) prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (what.input >= 0) dup2(what.input, STDIN_FILENO);
  if (what.output >= 0) dup2(what.output, STDOUT_FILENO);
  if (what.errors >= 0) dup2(what.errors, STDERR_FILENO);
  sigprocmask(SIG_SETMASK, &what.blocked_signals, nullptr);
  execvpe(what.program.c_str(), arguments, environment);
  failure = errno;
  _exit(127);
}

}  // namespace

tl::expected<pid_t, int> spawn(const Spawn& what) {
  const std::vector<char*> arguments = pointers_to(what.arguments);
  const std::vector<char*> environment = pointers_to(what.environment.entries());
  // A program that embeds berth has handlers, and none of them may run in the child on this memory.
  std::optional<BlockedSignals> blocked;
  if (what.reset_signals) blocked.emplace();
  volatile int failure = 0;
  // Not posix_spawn: it cannot restore an ignored signal, and it makes 64 more system calls.
  const pid_t child = vfork();  // NOLINT(*vfork,*unsafe-functions)
  if (child == 0) become(what, arguments.data(), environment.data(), failure);  // NOLINT(*Vfork)
  if (child < 0) return tl::unexpected<int>(errno);
  const int exec_error = failure;
  if (exec_error == 0) return child;
  waitpid(child, nullptr, 0);
  return tl::unexpected<int>(exec_error);
}

std::string describe_wait_status(int status) {
  return WIFSIGNALED(status) ? formatted("signal {}", WTERMSIG(status))
                             : formatted("exit status {}", WEXITSTATUS(status));
}

}  // namespace berth
