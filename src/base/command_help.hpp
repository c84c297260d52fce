#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace berth {

struct OptionHelp {
  const char* name;
  /// What its value is called; empty for a flag.
  std::string_view placeholder;
  std::string_view help;
  char letter = 0;
  /// The values that a shell offers for it.
  std::vector<std::string_view> choices;
};

struct SubcommandHelp {
  std::string_view name;
  std::string_view summary;
};

/// All that describes one command. Its --help, its man page and its completions are made from this.
struct CommandHelp {
  /// It starts with the program's name.
  std::string usage;
  std::string_view summary;
  std::vector<OptionHelp> options;
  std::vector<SubcommandHelp> subcommands;
  /// The words after the options: each a placeholder, or choices with | between them. The last may be
  /// repeated.
  std::vector<std::string_view> operands;

  [[nodiscard]] std::string text() const;
  [[nodiscard]] std::string man_page(std::string_view title) const;
};

/// The build asks each command for its man page with this option, followed by the page's title.
constexpr std::string_view kManPageOption = "--help=man:";
/// The shells' scripts ask with this, followed by the words up to the cursor.
constexpr std::string_view kCompletionOption = "--help=complete";

/// What to print if `word` asks for help or for the man page; else empty.
[[nodiscard]] std::string help_asked_by(std::string_view word, const CommandHelp& help);

}  // namespace berth
