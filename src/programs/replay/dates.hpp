#pragma once

#include <string_view>

#include "base/units.hpp"

namespace berth::replay {

/// It is meant as a date, whether or not it is a good one.
[[nodiscard]] bool looks_like_date(std::string_view text);

/// How one file writes dates. `01/03/2026` is read only if another date shows which comes first.
class DateStyle {
 public:
  void learn_from(std::string_view cell);
  /// `2026-03-01 14:30:00`, as the time since 1970. It may have a `T`, a fraction and an offset, and is in
  /// UTC if it has none. `2026/03/01`, `01.03.2026` and `1 Mar 2026` are read too.
  [[nodiscard]] Result<Duration> parse(std::string_view text) const;

 private:
  bool saw_day_first_ = false;
  bool saw_month_first_ = false;
};

}  // namespace berth::replay
