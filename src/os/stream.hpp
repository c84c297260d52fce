#pragma once

#include "os/file.hpp"

namespace berth {

/// Up to `limit` bytes, waiting for the end of a pipe if need be. On failure errno says why.
[[nodiscard]] std::optional<std::string> read_all(int descriptor, size_t limit);

/// The last `limit` bytes of a file, but none before `offset`, unless it has become shorter than that. Empty
/// if it cannot be read.
[[nodiscard]] std::string read_tail(const std::string& path, std::uint64_t offset, size_t limit);

/// The start of a regular file, or else nothing. Reading a pipe, as in `bash <(...)`, would take its content
/// from the job.
[[nodiscard]] std::string read_head(const std::string& path, size_t limit);

}  // namespace berth
