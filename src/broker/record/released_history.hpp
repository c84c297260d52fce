#pragma once

#include <functional>

#include "protocol/status.hpp"

namespace berth {

/// Reads a history file of the first release, which has a line for each lease: a checksum, and then its JSON.
/// Damaged lines are skipped. Returns false if the file cannot be read.
[[nodiscard]] bool read_released_history(const std::string& path,
                                         const std::function<void(EndedLease)>& take);

}  // namespace berth
