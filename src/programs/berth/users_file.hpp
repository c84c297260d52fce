#pragma once

#include "base/result.hpp"

namespace berth {

/// How messages name the file. `-` is standard input.
[[nodiscard]] std::string source_name(const std::string& file);
/// All of a file of up to 64 MiB that the user has named. `wanted` says what it should hold.
[[nodiscard]] Result<std::string> read_users_file(const std::string& file, std::string_view wanted);

}  // namespace berth
