#include "base/text.hpp"

#include <utf8.h>

#include <algorithm>
#include <numeric>

namespace berth {
namespace {

struct Character {
  char32_t code;
  size_t length;
};

// A byte that starts no valid sequence reads as NUL, which is not printable.
Character first_character(std::string_view text) {
  const std::string_view longest = text.substr(0, 4);
  const char* next = longest.begin();
  if (utf8::find_invalid(longest.begin(), longest.end()) == next) return {0, 1};
  const char32_t code = utf8::unchecked::next(next);
  return {code, static_cast<size_t>(next - longest.begin())};
}

bool is_printable(char32_t code) {
  const bool control = code < 0x20 || (code >= 0x7F && code <= 0x9F);
  const bool reorders_text = (code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
  return !control && !reorders_text;
}

// wcwidth needs a UTF-8 locale to be loaded, which costs more than berth's whole start-up.
size_t columns_of(char32_t code) {
  if ((code >= 0x300 && code <= 0x36F) || (code >= 0x200B && code <= 0x200F) || code == 0xFE0F) return 0;
  const bool wide = (code >= 0x1100 && code <= 0x115F) || (code >= 0x2E80 && code <= 0xA4CF) ||
                    (code >= 0xAC00 && code <= 0xD7A3) || (code >= 0xF900 && code <= 0xFAFF) ||
                    (code >= 0xFF00 && code <= 0xFF60) || (code >= 0x1F300 && code <= 0x3FFFD);
  return wide ? 2 : 1;
}

size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), size_t{0});
  for (const char letter : from) {
    size_t diagonal = row[0]++;
    for (size_t column = 1; column < row.size(); ++column) {
      const size_t replaced = diagonal + (letter == to[column - 1] ? 0 : 1);
      diagonal = row[column];
      row[column] = std::min({replaced, row[column] + 1, row[column - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string printable(std::string_view text, size_t max_characters) {
  std::string shown;
  size_t length_before_ellipsis = 0;
  for (size_t count = 0; !text.empty(); ++count) {
    if (count + 3 == max_characters) length_before_ellipsis = shown.size();
    if (count == max_characters) return shown.substr(0, length_before_ellipsis) + "...";
    const Character character = first_character(text);
    shown += is_printable(character.code) ? text.substr(0, character.length) : "?";
    text.remove_prefix(character.length);
  }
  return shown;
}

std::string quote(std::string_view value) { return '"' + printable(value, 120) + '"'; }

size_t display_width(std::string_view text) {
  size_t columns = 0;
  while (!text.empty()) {
    const Character character = first_character(text);
    columns += columns_of(character.code);
    text.remove_prefix(character.length);
  }
  return columns;
}

std::string cut_to_width(std::string_view text, size_t columns) {
  if (display_width(text) <= columns) return std::string(text);
  size_t length = 0;
  for (size_t used = 3;;) {
    const Character character = first_character(text.substr(length));
    used += columns_of(character.code);
    if (used > columns) break;
    length += character.length;
  }
  return std::string(text.substr(0, length)) + std::string(std::min<size_t>(columns, 3), '.');
}

std::string quoted_text(std::string_view text) {
  std::string escaped = printable(text);
  replace_all(escaped, "\\", "\\\\");
  replace_all(escaped, "\"", "\\\"");
  return '"' + escaped + '"';
}

void replace_all(std::string& text, std::string_view from, std::string_view to) {
  for (size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view kBlank{" \t\r\n\0", 5};
  const size_t first = text.find_first_not_of(kBlank);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kBlank) - first + 1);
}

std::string lowercase(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return lower;
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (;;) {
    const size_t end = text.find(separator);
    parts.push_back(text.substr(0, end));
    if (end == std::string_view::npos) return parts;
    text.remove_prefix(end + 1);
  }
}

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string joined;
  for (const std::string& part : parts) {
    if (&part != parts.data()) joined += separator;
    joined += part;
  }
  return joined;
}

std::optional<std::string> closest(std::string_view word, const std::vector<std::string>& choices) {
  const std::string lower = lowercase(word.substr(0, 64));
  std::optional<std::string> best;
  size_t best_distance = std::max<size_t>(2, lower.size() / 4) + 1;
  for (const std::string& choice : choices) {
    const size_t distance = edit_distance(lower, choice);
    if (distance < best_distance) {
      best_distance = distance;
      best = choice;
    }
  }
  return best;
}

}  // namespace berth
