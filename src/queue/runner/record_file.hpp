#pragma once

#include "queue/attempt_record.hpp"
#include "queue/queue_paths.hpp"

namespace berth {

/// Makes the file, and its folder if that has been removed. Empty on failure, and errno says why.
[[nodiscard]] Fd open_record(const QueuePaths& paths, std::uint32_t slot);
/// Always the same few bytes in the same place, so that a record that could be made can be rewritten on a
/// full disk.
[[nodiscard]] bool write_record(int file, AttemptRecord record);
/// Empty unless it is that of the attempt with this token. Throws CannotLook if the file is there but cannot
/// be read.
[[nodiscard]] std::optional<AttemptRecord> read_record(const std::string& path, Token token);

}  // namespace berth
