#pragma once

#include "programs/web/http.hpp"
#include "ui/timeline.hpp"

namespace berth {

// Each is one server-sent event. They are between this program and its own page, and may change.

/// `status`, or `gone`.
[[nodiscard]] SharedText status_event(const Result<Status>& status);
[[nodiscard]] SharedText finished_event(const std::vector<EndedLease>& leases);
[[nodiscard]] SharedText usage_event(std::vector<UsageRow> rows);
/// `timeline`: it replaces what the page has.
[[nodiscard]] SharedText whole_timeline_event(const Timeline& timeline, Time now);
/// `points`: each replaces the device's point for that step.
[[nodiscard]] SharedText latest_points_event(const Timeline& timeline, Time now);

}  // namespace berth
