#pragma once

#include "protocol/messages.hpp"

namespace berth {

/// What metrics_text() needs to be asked.
inline constexpr GetStatus kStatusForMetrics{.max_waiting = 1};

/// In Prometheus' text format; docs/reference/metrics.md lists them. With no status, only `berth_up 0`.
[[nodiscard]] std::string metrics_text(const Result<StatusReply>& reply);

}  // namespace berth
