#pragma once

#include "os/environment.hpp"
#include "os/file.hpp"

namespace berth {

struct Captured {
  std::string output;
  int wait_status = 0;
};

/// How much of what a program writes is kept.
struct CaptureScope {
  size_t max_bytes = 1U << 20U;
  /// Else its stderr is thrown away.
  bool has_errors = true;
};

/// Runs a program from PATH on a short `input`. If it takes too long, its process group is killed.
[[nodiscard]] Result<Captured> capture(const std::vector<std::string>& arguments, Environment environment,
                                       std::string_view input, Duration timeout, CaptureScope scope = {});

/// The wait status of a child that leads a process group. Empty if the group had to be killed at the
/// deadline.
[[nodiscard]] std::optional<int> wait_for_child(pid_t child, Time deadline);

/// A descriptor from which a child can read `text`, however long it is and whenever it does.
[[nodiscard]] Fd input_from(std::string_view text);

struct Pipe {
  /// Non-blocking.
  Fd reader;
  Fd writer;
};
[[nodiscard]] Result<Pipe> make_pipe();

}  // namespace berth
