#pragma once

#include <string>
#include <string_view>

namespace berth {

/// A text file as any editor saved it (UTF-8 or UTF-16, a BOM or none, any line ending), as UTF-8 with LF.
[[nodiscard]] std::string plain_text(std::string_view bytes);

}  // namespace berth
