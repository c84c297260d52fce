#pragma once

#include <unistd.h>

#include <atomic>
#include <mutex>
#include <thread>

#include "berth/lease.hpp"
#include "client/lease_wait.hpp"
#include "client/tether.hpp"

namespace berth {

/// Shared by a Lease and the thread that keeps it tied to the broker.
struct __attribute__((visibility("hidden"))) Lease::State {
  State(Paths broker, Admission admission);

  /// The thread's whole life.
  void stay_tied();
  void note(const BrokerMessage& message);
  void report_pressure();
  [[nodiscard]] Granted current() {
    const std::lock_guard lock(mutex);
    return granted;
  }

  const pid_t process = getpid();
  const Paths paths;
  std::stop_source released;
  std::atomic<bool> resizing = false;

  /// For the next three.
  std::mutex mutex;
  Granted granted;
  std::function<void(const PressureChange&)> on_pressure;
  std::vector<PressureChange> changes;

  /// Apart, since a reconnect can take long. Taken before `mutex`.
  std::mutex tether_mutex;
  Tether tether;
  Fd wakeup;
  std::thread thread;
};

[[nodiscard]] Result<Size> size_of(const Amount& amount);
/// wait_for_lease() under a program's options. `also_stop` ends it like their own token.
[[nodiscard]] Result<Admission> wait_as_library(const Paths& paths, Acquire request,
                                                const WaitOptions& options, const std::stop_token& also_stop);

}  // namespace berth
