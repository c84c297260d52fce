#pragma once

#include <algorithm>

#include "base/units.hpp"

namespace berth {

/// The same in every process until the next boot, so times can be stored and sent.
[[nodiscard]] inline Time monotonic_now() { return std::chrono::steady_clock::now(); }

/// Since 1970; only for showing.
[[nodiscard]] inline std::int64_t wall_clock_ms(Time time) {
  return (std::chrono::system_clock::now().time_since_epoch() - (monotonic_now() - time)) /
         std::chrono::milliseconds(1);
}

[[nodiscard]] inline std::int64_t wall_now_ms() { return wall_clock_ms(monotonic_now()); }

/// A timeout for poll: rounded up, and -1 for kNever.
[[nodiscard]] inline int milliseconds_until(Time deadline) {
  if (deadline == kNever) return -1;
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - monotonic_now());
  return static_cast<int>(std::clamp<std::int64_t>(left.count(), 0, 1'000'000'000));
}

}  // namespace berth
