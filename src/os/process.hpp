#pragma once

#include <sys/types.h>

#include <compare>
#include <functional>

#include "base/units.hpp"
#include "os/file.hpp"

namespace berth {

/// Names one process for the rest of this boot, which a bare pid does not.
struct ProcessId {
  pid_t pid = 0;
  /// Clock ticks from boot to its start.
  std::uint64_t start = 0;

  auto operator<=>(const ProcessId&) const = default;
};

struct Process {
  ProcessId id;
  pid_t parent = 0;
  /// It has exited, and is only waiting to be reaped.
  bool ended = false;
  bool stopped = false;
  std::uint32_t threads = 1;
  std::string name;
  /// The processor time of all its threads, and of the children that it has reaped.
  Duration cpu_time{};
};

// The functions here throw CannotLook if the host is short of descriptors or memory. They never take that for
// a process that has gone.

/// A file in the process's folder under /proc. Empty if the process has gone, or is hidden from this user.
[[nodiscard]] std::optional<std::string> read_process_file(pid_t pid, std::string_view name,
                                                           size_t limit = 64 << 10U);
[[nodiscard]] std::optional<Process> read_process(pid_t pid);
/// Only if that very process still runs.
[[nodiscard]] std::optional<Process> living(ProcessId id);
/// The real uid.
[[nodiscard]] std::optional<uid_t> owner_of(pid_t pid);
/// It is a helper that a job may start in passing, that goes on to serve the user's other programs, and that
/// never uses a GPU. Such a process is no part of the job.
[[nodiscard]] bool is_shared_helper(const Process& process);
/// It is the process that a container engine leaves as the parent of a container's first process.
[[nodiscard]] bool is_container_supervisor(const Process& process);
/// That supervisor, for a process in a container.
[[nodiscard]] std::optional<Process> container_supervisor_of(pid_t pid);
/// When it started, on the monotonic clock: never later than the truth.
[[nodiscard]] Time start_time(ProcessId id);

/// Every process. Listed again until no new one turns up, so that one which forks and exits during the
/// listing leaves its child in the result.
void for_each_process(const std::function<void(const Process&)>& visit);

/// The living processes below `root`, parents first, without those that are not its own: see is_stranger().
[[nodiscard]] std::vector<Process> descendants(pid_t root);

/// Readable once that very process has ended. Empty if it already has, or before Linux 5.3.
[[nodiscard]] Fd open_pidfd(ProcessId id);
/// Never reaches another process that took the pid.
bool send_signal(ProcessId id, int signal);

[[nodiscard]] std::string boot_id();
/// Tells apart processes that may see different devices, such as those in and outside a container.
[[nodiscard]] std::uint64_t mount_namespace();

/// Tells apart processes to which one pid means different things.
[[nodiscard]] std::uint64_t pid_namespace(pid_t pid);

}  // namespace berth
