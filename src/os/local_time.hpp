#pragma once

#include <string>
#include <vector>

#include "base/units.hpp"

namespace berth {

// Times of day, in this process's time zone. Each number here is in milliseconds since 1970.

/// "2027-01-05 14:00:00"
[[nodiscard]] std::string local_time(std::int64_t time_ms);
/// "2027-01-05 14:00 CET", with the seconds only if there are any.
[[nodiscard]] std::string local_time_with_zone(std::int64_t time_ms);

/// Reads `now`, `+2h`, `22:00` (the next such time), `tomorrow 14:00`, `2027-01-05 14:00`, and ISO 8601 with
/// an offset. A time that the clocks show twice is the first of the two. One that has passed is refused.
[[nodiscard]] Result<std::int64_t> parse_future_time(std::string_view text, std::int64_t now_ms);
/// Reads `7d` (that long ago), `today`, `yesterday`, `2027-01-05`, `2027-01-05 14:00`, and ISO 8601 with an
/// offset.
[[nodiscard]] Result<std::int64_t> parse_past_time(std::string_view text, std::int64_t now_ms);

/// When each day begins, from that of `first_ms` to that of `last_ms`.
[[nodiscard]] std::vector<std::int64_t> day_starts(std::int64_t first_ms, std::int64_t last_ms);

}  // namespace berth
