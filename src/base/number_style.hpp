#pragma once

#include <string>
#include <string_view>

#include "base/result.hpp"

namespace berth {

/// How one file writes numbers. `1,5` and `1,234.5` speak for themselves; `1,234` and `1.234` mean what the
/// file's other numbers show them to mean.
class NumberStyle {
 public:
  /// `point_by_default`: with nothing else to go by, `1.234` has a decimal point.
  explicit NumberStyle(bool point_by_default) : point_by_default_(point_by_default) {}

  void learn_from(std::string_view cell);
  /// The cell, with the number that it starts with ungrouped, and with a decimal point.
  [[nodiscard]] Result<std::string> standard(std::string_view cell) const;

 private:
  bool point_by_default_;
  bool saw_decimal_point_ = false;
  bool saw_decimal_comma_ = false;
};

}  // namespace berth
