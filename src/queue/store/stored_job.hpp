#pragma once

#include "queue/job.hpp"

namespace berth {

/// Queued jobs that ask for the same, so that none could start before an older one.
struct JobLane {
  /// A hash of the rest of the request.
  std::uint64_t shape = 0;
  int priority = 0;
  /// As stored_size() has it.
  std::int64_t size = 0;

  auto operator<=>(const JobLane&) const = default;
};

/// Bytes; a share as a negative number; or zero, for a size that is to be learned.
[[nodiscard]] inline std::int64_t stored_size(std::optional<Size> size) {
  if (!size) return 0;
  const auto amount = static_cast<std::int64_t>(size->amount);
  return size->unit == Size::Unit::bytes ? amount : -amount;
}

[[nodiscard]] inline std::optional<Size> size_from_store(std::int64_t size) {
  if (size == 0) return std::nullopt;
  return size > 0 ? Size::of_bytes(static_cast<Bytes>(size)) : Size::of_share(static_cast<Share>(-size));
}

/// All that the store has on one job.
struct StoredJob {
  Job job;
  JobLane lane;
  /// When it was queued, and when it last came to wait for memory alone. Both are on the QueueClock.
  std::int64_t arrived_ms = 0;
  std::optional<std::int64_t> ready_ms;
};

}  // namespace berth
