#pragma once

#include "protocol/messages.hpp"
#include "ui/table.hpp"

namespace berth {

/// Gives each row the key that users see: a login name for a uid, and a date for the start of a day.
void name_the_keys(std::vector<UsageRow>& rows, UsageKey by);

/// Of the memory-hours whose use was measured, the part that was not used. Empty if there are none.
[[nodiscard]] std::optional<double> unused_part(const UsageRow& row);

/// Its key, jobs, failures, mean wait, and gigabyte-hours reserved, used and unused.
[[nodiscard]] std::vector<std::string> usage_cells(const UsageRow& row);
[[nodiscard]] Table usage_table(const std::vector<UsageRow>& rows, UsageKey by);

/// What the views ask for, to show usage by user: the last seven days.
[[nodiscard]] GetUsageSums last_week();
/// A line on the capped and preemptible leases, and what has happened to them.
[[nodiscard]] std::string caps_and_preemptions(const Status& status);

}  // namespace berth
