#pragma once

#include <string>
#include <string_view>

namespace berth {

/// From now on stderr is this file. Past 1 MiB it becomes `path`.old, and a new one is begun.
void log_to(const std::string& path);
/// One line on stderr, with the time.
void log_line(std::string_view text);

}  // namespace berth
