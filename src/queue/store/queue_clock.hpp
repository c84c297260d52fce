#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "os/clock.hpp"

namespace berth {

/// The clock that orders the queue. It starts at the wall clock's time, but never jumps and never goes back,
/// so that setting the date cannot put a later job first.
class QueueClock {
 public:
  /// `not_before_ms` is the latest time that an earlier runner stored. Within one boot it goes on from that
  /// runner's `zero`.
  QueueClock(std::int64_t not_before_ms, std::optional<Time> zero)
      : zero_(std::min(zero.value_or(monotonic_now() - std::chrono::milliseconds(wall_now_ms())),
                       monotonic_now() - std::chrono::milliseconds(not_before_ms))) {}

  [[nodiscard]] Time zero() const { return zero_; }
  [[nodiscard]] std::int64_t ms_at(Time time) const { return (time - zero_) / std::chrono::milliseconds(1); }
  [[nodiscard]] std::int64_t now_ms() const { return ms_at(monotonic_now()); }
  [[nodiscard]] Time monotonic(std::int64_t time_ms) const {
    return zero_ + std::chrono::milliseconds(time_ms);
  }

 private:
  Time zero_;
};

}  // namespace berth
