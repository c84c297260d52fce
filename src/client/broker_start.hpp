#pragma once

#include "os/file.hpp"
#include "os/paths.hpp"

namespace berth {

/// The lock that the one broker for these paths holds. Empty if someone else has it.
[[nodiscard]] Result<Fd> take_broker_lock(const Paths& paths);

/// Starts `berthd`, and returns a pipe that becomes readable once it listens or has failed. The pipe is empty
/// if another broker is running or being started.
[[nodiscard]] Result<Fd> launch_broker(const Paths& paths);
/// Reads that pipe. It is no error if the broker was killed before it could report.
[[nodiscard]] Result<> read_broker_report(int pipe);

/// For paths that are private to a Slurm job: makes sure that their daemons and jobs end when it does.
void end_with_allocation(const Paths& paths);

/// False if its folder has been removed: then whoever lost the broker must not bring the folder back.
[[nodiscard]] bool may_restart_broker(const Paths& paths);

/// For a broker that holds its lock: writes its version there, where every command looks before it speaks.
void note_version_in_lock(int lock);
/// Whether the berthd at the other end of `socket` is this user's, and older than this program.
[[nodiscard]] bool is_outdated_broker(const Paths& paths, int socket);
/// Ends that broker, and then does as launch_broker(). Its jobs run on, and its waiters keep their places.
[[nodiscard]] Result<Fd> replace_broker(const Paths& paths, int socket);

}  // namespace berth
