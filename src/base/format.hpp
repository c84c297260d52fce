#pragma once

#include <fmt/core.h>

#include <string>

namespace berth {

// fmt is compiled once, behind this function: its shared library would cost every `berth run` a dynamic
// link, and its header-only mode would cost every file seconds of compile time.
std::string format_arguments(fmt::string_view pattern, fmt::format_args arguments);

template <typename... Args>
[[nodiscard]] std::string formatted(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  return format_arguments(pattern, fmt::make_format_args(arguments...));
}

}  // namespace berth
