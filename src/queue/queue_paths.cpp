#include "queue/queue_paths.hpp"

#include "base/hash.hpp"
#include "os/file_lock.hpp"
#include "os/paths.hpp"

namespace berth {

QueuePaths queue_paths() {
  const Paths own = own_paths();
  const Paths broker = client_paths();
  const bool is_named = broker.scope == Paths::Scope::other && broker.socket != own.socket &&
                        broker.socket != system_paths().socket;
  const std::string suffix = is_named ? formatted("-{:016x}", StableHash().add(broker.socket).value()) : "";
  return {.runtime_folder = own.runtime_folder,
          .socket = formatted("{}/runner{}.sock", own.runtime_folder, suffix),
          .folder = formatted("{}/queue{}", own.state_folder, suffix),
          .is_default = own.scope == Paths::Scope::user && !is_named};
}

std::uint32_t QueuePaths::id() const {
  return static_cast<std::uint32_t>(StableHash().add(folder).value()) | 1U;
}

Result<Fd> take_runner_lock(const QueuePaths& paths) {
  return ensure_own_folder(paths.runtime_folder).and_then([&] { return try_lock_file(paths.lock()); });
}

}  // namespace berth
