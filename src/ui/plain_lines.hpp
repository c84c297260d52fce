#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace berth {

/// In characters. plain_lines() cuts a longer one.
constexpr size_t kLongestLogLine = 2000;

/// A job's output as lines of plain text: escape sequences are dropped, and of a line that was drawn again
/// and again, as a progress bar is, only the last state is kept.
[[nodiscard]] std::vector<std::string> plain_lines(std::string_view output);

}  // namespace berth
