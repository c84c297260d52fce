#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace berth {

/// Valid UTF-8 that is safe on a terminal: control characters, direction overrides and stray bytes become
/// `?`. Longer text is cut to `max_characters`, ending in "...".
[[nodiscard]] std::string printable(std::string_view text, size_t max_characters = std::string::npos);

/// A user's value as an error message shows it.
[[nodiscard]] std::string quote(std::string_view value);

/// Printable text in double quotes, with `"` and `\` escaped. It suits JSON and a Prometheus label alike.
[[nodiscard]] std::string quoted_text(std::string_view text);

/// Terminal columns that printable text takes.
[[nodiscard]] size_t display_width(std::string_view text);

/// Printable text cut to at most `columns`.
[[nodiscard]] std::string cut_to_width(std::string_view text, size_t columns);

[[nodiscard]] std::string_view trim(std::string_view text);
[[nodiscard]] std::string lowercase(std::string_view text);
[[nodiscard]] std::vector<std::string_view> split(std::string_view text, char separator);
[[nodiscard]] std::string join(const std::vector<std::string>& parts, std::string_view separator);

void replace_all(std::string& text, std::string_view from, std::string_view to);

/// The choice that `word` is most likely a slip for, if any is close.
[[nodiscard]] std::optional<std::string> closest(std::string_view word,
                                                 const std::vector<std::string>& choices);

/// The whole of `text` as an integer.
template <typename Integer>
[[nodiscard]] std::optional<Integer> to_integer(std::string_view text, int base = 10) {
  Integer value{};
  const char* end = text.data() + text.size();
  const auto parsed = std::from_chars(text.data(), end, value, base);
  if (parsed.ec != std::errc{} || parsed.ptr != end) return std::nullopt;
  return value;
}

}  // namespace berth
