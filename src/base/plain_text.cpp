#include "base/plain_text.hpp"

namespace berth {
namespace {

void append_utf8(std::string& text, char32_t code) {
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  const unsigned trailing = code < 0x800 ? 1 : (code < 0x10000 ? 2 : 3);
  text += static_cast<char>(0xFF80U >> trailing | code >> (6 * trailing));
  for (unsigned left = trailing; left-- > 0;) text += static_cast<char>(0x80U | (code >> (6 * left) & 0x3FU));
}

std::string from_utf16(std::string_view bytes, bool big_endian) {
  const auto unit_at = [&](size_t at) -> char32_t {
    const auto byte = [&](size_t offset) { return static_cast<unsigned char>(bytes[at + offset]); };
    return static_cast<char32_t>(big_endian ? byte(0) << 8U | byte(1) : byte(1) << 8U | byte(0));
  };
  std::string text;
  for (size_t at = 0; at + 1 < bytes.size(); at += 2) {
    char32_t code = unit_at(at);
    if (code >= 0xD800 && code < 0xDC00 && at + 3 < bytes.size()) {
      at += 2;
      code = 0x10000 + ((code & 0x3FFU) << 10U | (unit_at(at) & 0x3FFU));
    }
    append_utf8(text, code);
  }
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
