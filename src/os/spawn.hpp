#pragma once

#include <csignal>
#include <functional>

#include "os/environment.hpp"
#include "os/file.hpp"

namespace berth {

struct Spawn {
  /// A path; a script with no `#!` line is given to /bin/sh, as a shell would.
  std::string program;
  std::vector<std::string> arguments;
  Environment environment;
  sigset_t blocked_signals{};
  /// Give every signal its default action, whatever this process ignores.
  bool reset_signals = false;
  /// This process needs its children's statuses, but its own caller had SIGCHLD ignored.
  bool ignore_children = false;
  bool own_process_group = false;
  /// Killed when the thread that started it ends.
  bool ends_with_parent = false;
  /// Standard descriptors to replace; -1 inherits.
  int input = -1;
  int output = -1;
  int errors = -1;
  /// Runs in the child, on the parent's memory, so only a parent with one thread may set it. If it returns
  /// false, the start fails with EAGAIN.
  std::function<bool()> before_exec;
};

/// The child's pid once it has been executed, else errno. Without `reset_signals`, this process must have
/// no signal handlers.
[[nodiscard]] tl::expected<pid_t, int> spawn(const Spawn& what);

/// A wait status in words: "exit status 3", "signal 9".
[[nodiscard]] std::string describe_wait_status(int status);

}  // namespace berth
