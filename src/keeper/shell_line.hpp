#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace berth {

using Words = std::span<const std::string>;

/// One command of a line for the shell.
struct SimpleCommand {
  /// Without quotes, redirections and the keywords before it. Expansions such as `$HOME` stay as written.
  std::vector<std::string> words;
  /// Nothing comes after it but the rest of its pipeline, so the line ends when it does.
  bool ends_line = false;
};

struct ShellLine {
  std::vector<SimpleCommand> commands;
  /// It opens a loop, a branch or a group that it does not close, or goes on with one that it did not open.
  bool is_part_of_block = false;
};

/// Reads as much of bash's grammar as it takes to see which commands a line runs. It expands and runs
/// nothing.
[[nodiscard]] ShellLine read_shell_line(std::string_view line);

/// Whether the word reads NAME=value.
[[nodiscard]] bool is_assignment(std::string_view word);
[[nodiscard]] bool is_among(std::string_view word, std::initializer_list<std::string_view> words);
[[nodiscard]] inline std::string_view base_name(std::string_view path) {
  return path.substr(path.rfind('/') + 1);
}

}  // namespace berth
