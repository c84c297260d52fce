#include "base/plain_text.hpp"

#include <utf8.h>

#include <iterator>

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

std::string plain_text(std::string_view bytes) {
  constexpr std::string_view kBom = "\xEF\xBB\xBF";
  const std::string utf8 = as_utf8(bytes);
  std::string_view rest = utf8;
  while (rest.starts_with(kBom)) rest.remove_prefix(kBom.size());
  std::string text;
  for (size_t at = 0; at < rest.size(); ++at) {
    if (rest[at] != '\r') {
      text += rest[at];
    } else if (const size_t next = rest.find_first_not_of('\r', at);
               next == std::string_view::npos || rest[next] != '\n') {
      text += '\n';
    }
  }
  return text;
}

}  // namespace berth
