#pragma once

#include "programs/web/http.hpp"
#include "ui/timeline.hpp"

namespace berth {

// Each is one server-sent event. They are between this program and its own page, and may change.

/// `status`, or `gone`. `own_queue` is the queue whose jobs this program can describe.
[[nodiscard]] SharedText status_event(const Result<Status>& status, std::uint32_t own_queue);
/// `visitor`: whether this page may ask for the details of jobs.
[[nodiscard]] SharedText visitor_event(bool is_owner);
/// `faults`: the last few of each device.
[[nodiscard]] SharedText faults_event(const std::vector<DeviceFault>& faults);
[[nodiscard]] SharedText finished_event(const std::vector<EndedLease>& leases);
[[nodiscard]] SharedText usage_event(std::vector<UsageRow> rows);
/// `timeline`: it replaces what the page has.
[[nodiscard]] SharedText whole_timeline_event(const Timeline& timeline, Time now);
/// `points`: each replaces the device's point for that step.
[[nodiscard]] SharedText latest_points_event(const Timeline& timeline, Time now);

}  // namespace berth
