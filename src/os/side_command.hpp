#pragma once

#include <sys/types.h>

#include "os/environment.hpp"
#include "os/file.hpp"

namespace berth {

/// A command that runs beside other work for a bounded time, with its output discarded. It and its process
/// group are killed at its deadline, or when this is destroyed.
class SideCommand {
 public:
  SideCommand(const std::vector<std::string>& arguments, Environment environment, Duration timeout, Time now);
  SideCommand(const SideCommand&) = delete;
  SideCommand& operator=(const SideCommand&) = delete;
  ~SideCommand() { kill_group(); }

  /// For a process that reaps all its children itself.
  void note_exit(pid_t pid, int wait_status);
  /// Empty while it runs. An error reads on from "it": "failed with exit status 3".
  [[nodiscard]] const std::optional<Result<>>& poll(Time now);
  /// Zero once it has ended.
  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] Time deadline() const { return outcome_ ? kLongAgo : deadline_; }

 private:
  void kill_group();

  pid_t pid_ = 0;
  Duration timeout_;
  Time deadline_;
  std::optional<Result<>> outcome_;
};

}  // namespace berth
