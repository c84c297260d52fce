#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace berth {

/// A text file as any editor saved it (UTF-8 or UTF-16, a BOM or none), as UTF-8.
[[nodiscard]] std::string utf8_text(std::string_view bytes);
/// The same, with each line ending in LF.
[[nodiscard]] std::string plain_text(std::string_view bytes);
/// Takes the first line off the text, with its LF, CR LF or CR. The result lacks that ending.
std::string_view take_line(std::string_view& text);
/// What follows `key` on the first line that starts with it, trimmed. The kernel's files are laid out so.
[[nodiscard]] std::optional<std::string_view> text_after(std::string_view text, std::string_view key);

/// Trims the text, also of the no-break spaces that editors and web pages leave, the BOM of a file that was
/// joined to another, and the Ctrl-Z with which DOS ends a file.
[[nodiscard]] std::string_view without_padding(std::string_view text);

}  // namespace berth
