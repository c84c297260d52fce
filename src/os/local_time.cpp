#include "os/local_time.hpp"

#include <array>
#include <ctime>
#include <optional>

#include "base/text.hpp"

namespace berth {
namespace {

// So that the minute that has just begun can still be named.
constexpr std::int64_t kLateButAllowedMs = 60'000;
constexpr std::int64_t kFurthestAheadMs = std::int64_t{10} * 366 * 86'400'000;

tm parts_of(time_t seconds) {
  tm parts{};
  tzset();
  localtime_r(&seconds, &parts);
  return parts;
}

std::string written_as(const char* format, std::int64_t time_ms) {
  const tm parts = parts_of(time_ms / 1000);
  std::array<char, 64> text{};
  strftime(text.data(), text.size(), format, &parts);
  return text.data();
}

bool show_the_same(const tm& one, const tm& other) {
  const auto shown = [](const tm& time) {
    return std::tuple(time.tm_year, time.tm_mon, time.tm_mday, time.tm_hour, time.tm_min);
  };
  return shown(one) == shown(other);
}

// Empty if the clocks never show it. mktime would move such a time to another instead.
std::optional<time_t> first_time_that_shows(const tm& wanted) {
  std::optional<time_t> first;
  for (const int is_summer : {1, 0}) {
    tm parts = wanted;
    parts.tm_isdst = is_summer;
    const time_t seconds = mktime(&parts);
    if (show_the_same(parts_of(seconds), wanted)) first = std::min(first.value_or(seconds), seconds);
  }
  return first;
}

tm on_next_day(tm parts) {
  ++parts.tm_mday;
  // This carries the day over into the month, and knows nothing of summer time.
  timegm(&parts);
  return parts;
}

// `parts` keeps the fields that `format` does not have.
bool reads_as(const std::string& text, const std::string& format, tm& parts) {
  tm read = parts;
  const char* rest = strptime(text.c_str(), format.c_str(), &read);
  if (rest == nullptr || *rest != 0) return false;
  parts = read;
  return true;
}

Result<time_t> read_time_of_day(std::string_view text, time_t now) {
  std::string words = lowercase(trim(text));
  if (words.size() > 10 && words[4] == '-' && words[10] == 't') words[10] = ' ';
  if (words.ends_with('z')) words.back() = 'Z';
  // A fraction of a second is dropped.
  if (const size_t point = words.find('.'); point == 19)
    words.erase(point, words.find_first_not_of("0123456789", point + 1) - point);
  tm parts = parts_of(now);
  parts.tm_sec = 0;
  for (const std::string clock : {"%H:%M", "%H:%M:%S"}) {
    if (reads_as(words, "%Y-%m-%d " + clock + "%z", parts)) {
      const tm written = parts;
      const time_t seconds = timegm(&parts) - written.tm_gmtoff;
      if (show_the_same(parts, written)) return seconds;
      break;
    }
    if (reads_as(words, clock, parts)) {
      if (first_time_that_shows(parts).value_or(now) < now - kLateButAllowedMs / 1000)
        parts = on_next_day(parts);
    } else if (reads_as(words, "tomorrow " + clock, parts)) {
      parts = on_next_day(parts);
    } else if (!reads_as(words, "today " + clock, parts) && !reads_as(words, "%Y-%m-%d " + clock, parts)) {
      continue;
    }
    if (const auto seconds = first_time_that_shows(parts)) return *seconds;
    return fail(ErrorCode::invalid,
                "{} does not exist: there is no such day, or the clocks skip that time; give another",
                quote(text));
  }
  return fail(ErrorCode::invalid,
              "{} is not a time; write it like +2h, 22:00, 'tomorrow 14:00' or '2027-01-05 14:00'",
              quote(text));
}

// Where the clocks skip midnight, a day begins at the first time that they show.
std::int64_t start_of_day(tm parts) {
  parts.tm_min = parts.tm_sec = 0;
  for (parts.tm_hour = 0; parts.tm_hour < 24; ++parts.tm_hour) {
    if (const auto seconds = first_time_that_shows(parts)) return std::int64_t{*seconds} * 1000;
  }
  return start_of_day(on_next_day(parts));
}

}  // namespace

std::string local_time(std::int64_t time_ms) { return written_as("%F %T", time_ms); }

std::string local_time_with_zone(std::int64_t time_ms) {
  return written_as(time_ms / 1000 % 60 == 0 ? "%F %R %Z" : "%F %T %Z", time_ms);
}

Result<std::int64_t> parse_future_time(std::string_view text, std::int64_t now_ms) {
  if (lowercase(trim(text)) == "now") return now_ms;
  Result<std::int64_t> time_ms =
      trim(text).starts_with('+')
          ? parse_duration(trim(text).substr(1)).map([&](Duration ahead) -> std::int64_t {
              return now_ms + ahead / std::chrono::milliseconds(1);
            })
          : read_time_of_day(text, now_ms / 1000).map([](time_t seconds) -> std::int64_t {
              return seconds * 1000;
            });
  if (time_ms && *time_ms < now_ms - kLateButAllowedMs)
    return fail(ErrorCode::invalid, "{} has passed, as it is {} now; give a later time", quote(text),
                local_time_with_zone(now_ms));
  if (time_ms && *time_ms > now_ms + kFurthestAheadMs)
    return fail(ErrorCode::invalid, "{} is more than ten years away; check the year", quote(text));
  return time_ms;
}

Result<std::int64_t> parse_past_time(std::string_view text, std::int64_t now_ms) {
  const std::string words = lowercase(trim(text));
  const std::int64_t today_ms = start_of_day(parts_of(now_ms / 1000));
  if (words == "today") return today_ms;
  if (words == "yesterday") return start_of_day(parts_of(today_ms / 1000 - 1));
  // A bare number is more likely a year or a count of days than the seconds that it is elsewhere.
  const bool has_unit = words.find_first_not_of("0123456789.") != std::string::npos;
  if (const auto ago = parse_duration(words); ago && has_unit)
    return now_ms - *ago / std::chrono::milliseconds(1);
  const bool has_date = words.size() >= 8 && words[4] == '-';
  const auto seconds = read_time_of_day(words.size() > 10 ? words : words + " 12:00", now_ms / 1000);
  if (!has_date || !seconds) {
    return fail(ErrorCode::invalid,
                "{} is not a time; write it like 7d, 12h, yesterday, 2027-01-05 or '2027-01-05 14:00'",
                quote(text));
  }
  const std::int64_t time_ms =
      words.size() > 10 ? std::int64_t{*seconds} * 1000 : start_of_day(parts_of(*seconds));
  if (time_ms > now_ms)
    return fail(ErrorCode::invalid, "{} is yet to come, as it is {} now; give an earlier time", quote(text),
                local_time_with_zone(now_ms));
  return time_ms;
}

std::vector<std::int64_t> day_starts(std::int64_t first_ms, std::int64_t last_ms) {
  std::vector<std::int64_t> starts;
  for (tm day = parts_of(first_ms / 1000); start_of_day(day) <= last_ms; day = on_next_day(day))
    starts.push_back(start_of_day(day));
  return starts;
}

}  // namespace berth
