#pragma once

#include "queue/attempt_record.hpp"

namespace berth {

/// Always the same few bytes in the same place, so that a record that could be made can be rewritten on a
/// full disk.
[[nodiscard]] bool write_record(int file, AttemptRecord record);
/// Empty unless it is that of the attempt with this token.
[[nodiscard]] std::optional<AttemptRecord> read_record(const std::string& path, Token token);

}  // namespace berth
