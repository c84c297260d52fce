#pragma once

#include "os/file.hpp"

namespace berth {

/// Makes the file if need be. The lock lasts while any copy of the descriptor does. Empty if another
/// still has it at the deadline.
[[nodiscard]] Result<Fd> try_lock_file(const std::string& path, Time deadline = kLongAgo);

/// For a daemon whose starter handed it its lock on stdin, and listens on stdout for how the start went:
/// leaves behind the starter's other descriptors, its session and its job. Returns the lock, in a new
/// process.
[[nodiscard]] Fd detach_with_lock();

}  // namespace berth
