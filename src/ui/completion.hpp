#pragma once

#include <span>

#include "base/command_help.hpp"

namespace berth {

/// Answers a shell. `words` follow the command's name, and the last is the one at the cursor. The answer is
/// one of:
/// - `files`;
/// - `command N`, if the last N words are a command of their own;
/// - `words`, and then a candidate and its description on each line.
[[nodiscard]] std::string complete(const CommandHelp& help, std::span<char* const> words);

}  // namespace berth
