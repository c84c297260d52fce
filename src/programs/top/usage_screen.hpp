#pragma once

#include "programs/top/line.hpp"
#include "protocol/status.hpp"

namespace berth {

/// The last week's usage by user, the bookings, and what the caps and preemptions have done. It is exactly
/// the surface's rows. `usage` is empty until the broker has answered.
[[nodiscard]] Lines usage_screen(const std::optional<Result<std::vector<UsageRow>>>& usage,
                                 const Status& status, const Surface& surface);

}  // namespace berth
