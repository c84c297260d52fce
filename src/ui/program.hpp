#pragma once

#include "ui/options.hpp"

namespace berth {

/// The whole of a main(): runs `command` on the words after the program's name, and reports what goes wrong.
[[nodiscard]] int run_program(int count, char** words, Result<int> (*command)(Arguments));

/// Becomes the program that is installed beside this one. `arguments` starts with the subcommand's name.
[[nodiscard]] Result<int> hand_over(std::string_view program, Arguments arguments);

}  // namespace berth
