#pragma once

#include "base/number_style.hpp"
#include "base/units.hpp"
#include "programs/replay/columns.hpp"
#include "programs/replay/dates.hpp"

namespace berth::replay {

struct Style {
  NumberStyle numbers;
  DateStyle dates;
};

/// The values of one row. A bad one reads as zero, and the first such is kept as the row's error.
class Row {
 public:
  Row(const std::vector<std::string_view>& cells, const Columns& columns, const Style& style);

  /// Empty if the trace has no such column.
  [[nodiscard]] std::string_view text(Field field) const;
  [[nodiscard]] bool has(Field field) const { return !text(field).empty(); }

  /// A date, or a time since any origin.
  [[nodiscard]] Duration moment(Field field);
  [[nodiscard]] Duration duration(Field field);
  [[nodiscard]] Size size(Field field);
  [[nodiscard]] std::int64_t whole_number(Field field, std::int64_t least, std::int64_t most);
  /// From 0 to 100, with or without its sign.
  [[nodiscard]] std::uint32_t percentage(Field field);
  /// False if it is empty.
  [[nodiscard]] bool flag(Field field);

  void refuse(Field field, std::string_view why);
  [[nodiscard]] const std::optional<std::string>& error() const { return error_; }

 private:
  [[nodiscard]] Result<Duration> read_time(Field field, Duration longest) const;
  template <typename T>
  T checked(Field field, const Result<T>& value);

  const std::vector<std::string_view>& cells_;
  const Columns& columns_;
  const Style& style_;
  std::optional<std::string> error_;
};

}  // namespace berth::replay
