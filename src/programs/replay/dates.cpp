#include "programs/replay/dates.hpp"

#include <ctime>

#include "base/text.hpp"

namespace berth::replay {
namespace {

using namespace std::chrono_literals;

constexpr const char* kNamedMonth = "%d %b %Y";

bool has_year_last(std::string_view date) { return date.substr(0, 3).find('/') != std::string_view::npos; }

// Takes what matches strptime's `format` off `text`, which must end in a NUL.
bool take_formatted(std::string_view& text, const char* format, std::tm& fields) {
  std::tm parsed = fields;
  const char* end = strptime(text.data(), format, &parsed);
  if (end == nullptr) return false;
  fields = parsed;
  text.remove_prefix(static_cast<size_t>(end - text.data()));
  return true;
}

std::optional<Duration> since_1970(std::string_view text, bool day_first) {
  std::tm fields{};
  const char* slashed = has_year_last(text) ? (day_first ? "%d/%m/%Y" : "%m/%d/%Y") : "%Y/%m/%d";
  if (!take_formatted(text, "%Y-%m-%d", fields) && !take_formatted(text, slashed, fields) &&
      !take_formatted(text, "%d.%m.%Y", fields) && !take_formatted(text, kNamedMonth, fields)) {
    return std::nullopt;
  }
  // Excel writes 3/21/26.
  if (slashed[1] != 'Y' && fields.tm_year + 1900 < 100) fields.tm_year += 2000;
  const std::chrono::year_month_day day{std::chrono::year(fields.tm_year + 1900),
                                        std::chrono::month(static_cast<unsigned>(fields.tm_mon + 1)),
                                        std::chrono::day(static_cast<unsigned>(fields.tm_mday))};
  if (!day.ok() || day.year() < std::chrono::year(1970) || day.year() > std::chrono::year(2099))
    return std::nullopt;
  Duration time = std::chrono::sys_days(day).time_since_epoch();
  if (text.empty()) return time;

  if (text.starts_with('T')) text.remove_prefix(1);
  if (!take_formatted(text, " %I:%M:%S %p", fields) && !take_formatted(text, " %I:%M %p", fields) &&
      !take_formatted(text, " %H:%M:%S", fields) && !take_formatted(text, " %H:%M", fields)) {
    return std::nullopt;
  }
  time += fields.tm_hour * 1h + fields.tm_min * 1min + fields.tm_sec * 1s;
  if (text.starts_with('.') || text.starts_with(',')) {
    text.remove_prefix(1);
    for (Duration place = 100ms; text.find_first_of("0123456789") == 0; text.remove_prefix(1), place /= 10)
      time += (text[0] - '0') * place;
  }
  if (take_formatted(text, " %z", fields)) time -= fields.tm_gmtoff * 1s;
  return text.empty() || trim(text) == "UTC" ? std::optional(time) : std::nullopt;
}

}  // namespace

bool looks_like_date(std::string_view text) {
  const size_t first = text.find_first_not_of("0123456789");
  if (first == 0 || first > 4) return false;
  if (text[first] == ' ') {
    std::tm fields{};
    return strptime(std::string(text).c_str(), kNamedMonth, &fields) != nullptr;
  }
  if (text[first] != '-' && text[first] != '/' && text[first] != '.') return false;
  const size_t second = text.find_first_not_of("0123456789", first + 1);
  // 1.234.567 is a number.
  return second != std::string_view::npos && second <= first + 3 && text[second] == text[first];
}

void DateStyle::learn_from(std::string_view cell) {
  if (!has_year_last(cell)) return;
  const auto parts = split(cell, '/');
  saw_day_first_ |= to_integer<int>(parts[0]).value_or(0) > 12;
  saw_month_first_ |= to_integer<int>(parts[1]).value_or(0) > 12;
}

Result<Duration> DateStyle::parse(std::string_view text) const {
  constexpr std::string_view kRemedy = "write it like 2026-03-01 14:30:00";
  if (has_year_last(text) && saw_day_first_ == saw_month_first_)
    return fail(ErrorCode::invalid, "{} could have the day or the month first; {}", quote(text), kRemedy);
  const std::string terminated(text);
  if (const auto time = since_1970(terminated, saw_day_first_)) return *time;
  return fail(ErrorCode::invalid, "{} is not a date and time from 1970 to 2099; {}", quote(text), kRemedy);
}

}  // namespace berth::replay
