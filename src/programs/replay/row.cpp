#include "programs/replay/row.hpp"

#include <cmath>

#include "base/text.hpp"
#include "ui/options.hpp"

namespace berth::replay {
namespace {

using namespace std::chrono_literals;

// Enough for seconds since 1970, and for a spreadsheet's days since 1900.
constexpr Duration kLatestMoment = std::chrono::years(200);

// With an exponent too, which is how programs write what is very large or small.
std::optional<double> bare_number(std::string_view text) {
  double value = 0;
  const char* end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data(), end, value);
  if (parsed.ec != std::errc{} || parsed.ptr != end || !std::isfinite(value) || value < 0)
    return std::nullopt;
  return value;
}

}  // namespace

Row::Row(const std::vector<std::string_view>& cells, const Columns& columns, const Style& style)
    : cells_(cells), columns_(columns), style_(style) {
  size_t count = cells.size();
  while (count > columns.headings.size() && cells[count - 1].empty()) --count;
  if (count <= columns.headings.size()) return;
  error_ =
      formatted("it has {} cells, and the header has {}; put quotes round a cell that holds the delimiter",
                count, columns.headings.size());
}

std::string_view Row::text(Field field) const {
  const auto& column = columns_[field];
  return column && column->index < cells_.size() ? cells_[column->index] : std::string_view();
}

std::uint32_t Row::percentage(Field field) {
  const std::string_view cell = text(field);
  const auto standard =
      style_.numbers.standard(trim(cell.substr(0, cell.size() - (cell.ends_with('%') ? 1 : 0))));
  const auto number = standard ? bare_number(*standard) : std::nullopt;
  // A bare 0.8 may well mean 80%.
  if (number && *number <= 100 && (*number == 0 || *number >= 1 || cell.ends_with('%')))
    return static_cast<std::uint32_t>(std::lround(*number));
  refuse(field, formatted("{} is not a percentage; give one from 0 to 100, like 80 or 80%", quote(cell)));
  return 0;
}

void Row::refuse(Field field, std::string_view why) {
  if (!error_) error_ = formatted("{}: {}", to_string(field), why);
}

template <typename T>
T Row::checked(Field field, const Result<T>& value) {
  if (!value)
    refuse(field, has(field) ? value.error().message : "it is empty; fill it in, or delete the row");
  return value.value_or(T{});
}

Result<Duration> Row::read_time(Field field, Duration longest) const {
  const auto cell = style_.numbers.standard(text(field));
  if (!cell) return fail(cell.error());
  const auto number = bare_number(*cell);
  if (!number) return parse_duration(*cell);
  const std::string& unit_name = columns_[field]->unit;
  const Duration unit = unit_name.empty() ? 1s : *parse_duration('1' + unit_name);
  const double nanoseconds = *number * static_cast<double>(unit.count());
  if (nanoseconds > static_cast<double>(longest.count())) {
    return fail(ErrorCode::invalid, "{} is over {} days; if it is in milliseconds, call the column {}_ms",
                quote(text(field)), longest / 24h, to_string(field));
  }
  // To the microsecond, so that 0.1 and 0.2 add up to exactly 0.3.
  return std::chrono::microseconds(std::llround(nanoseconds / 1000));
}

Duration Row::moment(Field field) {
  return checked(field, looks_like_date(text(field)) ? style_.dates.parse(text(field))
                                                     : read_time(field, kLatestMoment));
}

Duration Row::duration(Field field) { return checked(field, read_time(field, kMaxDuration)); }

Size Row::size(Field field) {
  return checked(field, style_.numbers.standard(text(field)).and_then([&](const std::string& cell) {
    const std::string& unit = columns_[field]->unit;
    const bool has_exponent = cell.find_first_of("eE") != std::string::npos;
    const auto number = unit.empty() && !has_exponent ? std::nullopt : bare_number(cell);
    if (!number) return parse_size(cell);
    return parse_size((has_exponent ? formatted("{:f}", *number) : cell) + unit);
  }));
}

std::int64_t Row::whole_number(Field field, std::int64_t least, std::int64_t most) {
  return checked(field, style_.numbers.standard(text(field)).and_then([&](std::string_view cell) {
    // A data frame writes 2.0 in a column that has gaps.
    const size_t last = cell.find_last_not_of('0');
    if (last != std::string_view::npos && cell[last] == '.') cell = cell.substr(0, last);
    return parse_whole_number(cell, least, most);
  }));
}

bool Row::flag(Field field) {
  if (!has(field)) return false;
  const std::string word = lowercase(text(field));
  if (word == "true" || word == "yes" || word == "1") return true;
  if (word != "false" && word != "no" && word != "0")
    refuse(field, formatted("{} is neither true nor false; write one of those", quote(text(field))));
  return false;
}

}  // namespace berth::replay
