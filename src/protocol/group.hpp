#pragma once

#include <string>

#include "base/text.hpp"
#include "os/environment.hpp"
#include "protocol/messages.hpp"

namespace berth {

constexpr const char* kGroupVariable = "BERTH_GROUP";

/// A name is refused rather than tidied, since two names that were tidied to one would share their jobs.
[[nodiscard]] inline Result<std::string> parse_group(std::string_view text) {
  if (!text.empty() && trim(printable(text, kMaxNameCharacters)) == text) return std::string(text);
  return fail(ErrorCode::invalid,
              "{} is not a group's name; give 1 to {} printable characters, with no space at either end",
              quote(text), kMaxNameCharacters);
}

/// The group that was given, or else that of BERTH_GROUP. It is empty if there is neither.
[[nodiscard]] inline Result<std::string> group_or_inherited(const std::string& given) {
  if (!given.empty()) return parse_group(given);
  const auto inherited = setting(kGroupVariable);
  if (!inherited) return std::string();
  return parse_group(*inherited).map_error([](Error error) {
    error.message = formatted("{}: {}", kGroupVariable, error.message);
    return error;
  });
}

}  // namespace berth
