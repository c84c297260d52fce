#pragma once

#include "job/params.hpp"
#include "job/program_text.hpp"

namespace berth {

/// A `{name}` in a text. `${name}` is none, since that is a variable of the shell.
struct Placeholder {
  /// Where its brace opens.
  size_t at = 0;
  std::string_view name;
  /// It is written `{{name}}`.
  bool is_doubled = false;
  /// It is a whole word, or follows `=` or `/`, so it is hardly meant as text.
  bool stands_out = false;
  /// In a shell's text: the quote that is open there, or zero, and whether a backslash comes before it.
  char quote = 0;
  bool is_escaped = false;

  [[nodiscard]] size_t end() const { return at + name.size() + 2; }
  /// The NAME of `{NAME...}`, which stands for the words of a value. Empty for any other placeholder.
  [[nodiscard]] std::string_view spread_name() const {
    return name.ends_with("...") ? name.substr(0, name.size() - 3) : "";
  }
};
[[nodiscard]] std::vector<Placeholder> placeholders_in(std::string_view text, TextKind kind = TextKind::data);

/// Whether a shell reads the value as it is, inside quotes or outside them.
[[nodiscard]] bool is_plain_value(std::string_view value);
/// The parts of a value between white space. Quotes have no meaning in it.
[[nodiscard]] std::vector<std::string> words_of_value(std::string_view value);
/// `job`, `array_index`, `port` and `devices`.
[[nodiscard]] bool is_berths_own(std::string_view name);

/// What one job's placeholders stand for.
struct Filling {
  Params params;
  /// Those of berth's own that are known so far. The others stay as they are.
  Params own;
  bool is_sweep = false;
  /// False for a job that was stored when `{job}` and `{{name}}` had no meaning in a command.
  bool has_all_placeholders = true;

  /// Replaces the placeholders in one pass, so a value is never searched for more of them. A shell gets a
  /// value that is not plain through its variable. `berth submit` has refused the texts where that could
  /// fail.
  [[nodiscard]] std::string text(std::string_view pattern, TextKind kind = TextKind::data) const;
  /// An argument that is `{NAME...}` becomes as many as its value has words.
  [[nodiscard]] std::vector<std::string> arguments(Words patterns) const;
  /// The parameter that a placeholder spreads into words, or null.
  [[nodiscard]] const Param* spread_by(const Placeholder& one) const;
  /// For --ready, --on-cancel and --on-demand.
  [[nodiscard]] std::string hook(const std::string& pattern) const {
    return has_all_placeholders ? text(pattern, TextKind::shell) : pattern;
  }
};

}  // namespace berth
