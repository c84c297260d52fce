#pragma once

#include "base/result.hpp"
#include "base/text.hpp"

namespace berth {

[[nodiscard]] inline Result<std::int64_t> parse_whole_number(std::string_view text, std::int64_t least,
                                                             std::int64_t most) {
  const auto number = to_integer<std::int64_t>(text.starts_with('+') ? text.substr(1) : text);
  if (number && *number >= least && *number <= most) return *number;
  return fail(ErrorCode::invalid, "{} is {}; use a whole number from {} to {}", quote(text),
              number ? "out of range" : "not a whole number", least, most);
}

}  // namespace berth
