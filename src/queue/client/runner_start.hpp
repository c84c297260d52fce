#pragma once

#include "os/paths.hpp"
#include "queue/queue_paths.hpp"

namespace berth {

/// Starts a runner, and returns when it listens. False if another has the lock, or if it was killed as it
/// started.
[[nodiscard]] Result<bool> start_runner(const QueuePaths& paths, Time deadline,
                                        const std::string& program = sibling_program("berth-runner"));

[[nodiscard]] bool runner_unit_is_enabled(const QueuePaths& paths);
/// Where the user has enabled the user unit, has systemd start the runner: outside this login, which may take
/// its processes with it. True if that worked.
[[nodiscard]] bool start_runner_unit(const QueuePaths& paths);

}  // namespace berth
