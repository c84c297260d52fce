#pragma once

#include "job/shell_line.hpp"

namespace berth {

/// What an argument is to the program that gets it. The later kinds allow fewer values to be put into them.
enum class TextKind : std::uint8_t {
  data,
  /// The program of `python -c`, `perl -e` and the like.
  program,
  /// The text of `bash -c`, for a shell that has the job's variables.
  shell,
  /// The same for a shell that may lack them, as behind `env -i` or `docker run`.
  distant_shell,
  /// Words that a program hands to some shell in its own way, as `ssh`, `su -c` and `eval` do.
  relayed,
};
[[nodiscard]] constexpr bool is_for_a_known_shell(TextKind kind) {
  return kind == TextKind::shell || kind == TextKind::distant_shell;
}

/// The place of the text in `bash -euo pipefail -c TEXT`, or zero. A shell's options end at its first
/// operand, so the -c of `bash train.sh -c x` is the script's own.
[[nodiscard]] size_t place_of_shell_text(Words words);

/// The kind of each word of a command.
[[nodiscard]] std::vector<TextKind> kinds_of(Words words);
/// The last of the kinds that the commands of a shell's text make of the words that contain `piece`. The text
/// for a shell inside that shell counts as relayed.
[[nodiscard]] TextKind kind_within(std::string_view shell_text, std::string_view piece);

}  // namespace berth
