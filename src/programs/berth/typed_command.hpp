#pragma once

#include "job/command.hpp"
#include "job/command_reading.hpp"

namespace berth {

/// A command as it was typed after `--`, where people expect what their shell would do with those words.
class TypedCommand {
 public:
  explicit TypedCommand(std::vector<std::string> words);

  /// What to execute. Leading NAME=value words go through env, and an exported function through bash.
  [[nodiscard]] std::vector<std::string> arguments() const;
  /// It sets no variables before its program.
  [[nodiscard]] bool is_plain() const { return assignments_ == 0; }
  /// Why it could not start, if that can be told now.
  [[nodiscard]] std::optional<CannotRun> check() const;
  /// What is likely to surprise its user, a line each.
  [[nodiscard]] std::vector<std::string> warnings() const;

 private:
  [[nodiscard]] bool is_exported_function() const;

  std::vector<std::string> words_;
  /// How many NAME=value words come first.
  size_t assignments_ = 0;
};

/// For the text of a script that has directives for Slurm. `source` names it.
[[nodiscard]] std::optional<std::string> warn_of_sbatch_lines(std::string_view text, std::string_view source);

}  // namespace berth
