#pragma once

#include <csignal>
#include <initializer_list>

#include "os/file.hpp"

namespace berth {

[[nodiscard]] sigset_t signal_set(std::initializer_list<int> signals);
[[nodiscard]] sigset_t all_signals();
/// Returns the mask that it replaced.
sigset_t set_signal_mask(const sigset_t& blocked);

/// Blocks every signal on this thread while it lives.
class BlockedSignals {
 public:
  BlockedSignals() : previous_(set_signal_mask(all_signals())) {}
  BlockedSignals(const BlockedSignals&) = delete;
  BlockedSignals& operator=(const BlockedSignals&) = delete;
  ~BlockedSignals() { set_signal_mask(previous_); }

 private:
  sigset_t previous_;
};

[[nodiscard]] bool is_pending(int signal);

/// Non-blocking. The signals must be blocked.
[[nodiscard]] Fd open_signal_reader(const sigset_t& signals);

struct ReceivedSignal {
  int number = 0;
  /// The kernel sent it, as it does for a terminal's keys; not a process.
  bool from_kernel = false;
  pid_t sender = 0;
};
[[nodiscard]] std::optional<ReceivedSignal> read_signal(int reader);

/// Ends this process as if `signal` had, but with no core dump.
[[noreturn]] void die_of(int signal);

}  // namespace berth
