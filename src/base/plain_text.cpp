#include "base/plain_text.hpp"

#include <utf8.h>

#include <algorithm>
#include <iterator>

#include "base/text.hpp"

namespace berth {
namespace {

std::string from_utf16(std::string_view bytes, bool big_endian) {
  std::u16string units;
  for (size_t at = 0; at + 1 < bytes.size(); at += 2) {
    const auto byte = [&](size_t offset) { return static_cast<unsigned char>(bytes[at + offset]); };
    units += static_cast<char16_t>(big_endian ? byte(0) << 8U | byte(1) : byte(1) << 8U | byte(0));
  }
  // The unchecked conversion accepts half a surrogate pair, which in a comment must not cost the file. It
  // would read past the end for one that comes last, though.
  while (!units.empty() && (units.back() & 0xFC00U) == 0xD800) units.pop_back();
  std::string text;
  utf8::unchecked::utf16to8(units.begin(), units.end(), std::back_inserter(text));
  return text;
}

std::string as_utf8(std::string_view bytes) {
  if (bytes.size() < 2) return std::string(bytes);
  // With no BOM, the zero half of a first ASCII letter gives it away.
  if (bytes.starts_with("\xFF\xFE") || (bytes[0] != 0 && bytes[1] == 0)) return from_utf16(bytes, false);
  if (bytes.starts_with("\xFE\xFF") || (bytes[0] == 0 && bytes[1] != 0)) return from_utf16(bytes, true);
  return std::string(bytes);
}

}  // namespace

std::string utf8_text(std::string_view bytes) {
  constexpr std::string_view kBom = "\xEF\xBB\xBF";
  std::string text = as_utf8(bytes);
  std::string_view rest = text;
  while (rest.starts_with(kBom)) rest.remove_prefix(kBom.size());
  text.erase(0, text.size() - rest.size());
  return text;
}

std::string plain_text(std::string_view bytes) {
  const std::string utf8 = utf8_text(bytes);
  std::string text;
  for (std::string_view rest = utf8; !rest.empty();) {
    const std::string_view line = take_line(rest);
    text.append(line).append(line.end() == rest.begin() ? "" : "\n");
  }
  return text;
}

std::string_view without_padding(std::string_view text) {
  const auto is_printing = [](char letter) { return letter > ' ' && letter <= '~'; };
  if (text.empty() || (is_printing(text.front()) && is_printing(text.back()))) return text;
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    text = trim(text);
    for (const std::string_view padding : {"\xC2\xA0", "\xEF\xBB\xBF", "\x1A"}) {
      if (text.starts_with(padding)) text.remove_prefix(padding.size());
      if (text.ends_with(padding)) text.remove_suffix(padding.size());
    }
  }
  return text;
}

std::optional<std::string_view> text_after(std::string_view text, std::string_view key) {
  for (size_t at = text.find(key); at != std::string_view::npos; at = text.find(key, at + 1)) {
    if (at == 0 || text[at - 1] == '\n')
      return trim(text.substr(0, text.find('\n', at)).substr(at + key.size()));
  }
  return std::nullopt;
}

std::string_view take_line(std::string_view& text) {
  const auto is_line_end = [](char letter) { return letter == '\r' || letter == '\n'; };
  const std::string_view line(text.begin(), std::ranges::find_if(text, is_line_end));
  text.remove_prefix(line.size());
  // A file that was converted for Windows twice has two CRs before each LF.
  const size_t length = text.starts_with("\r\r\n") ? 3 : text.starts_with("\r\n") ? 2 : 1;
  text.remove_prefix(std::min(length, text.size()));
  return line;
}

}  // namespace berth
