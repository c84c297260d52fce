#include "programs/berth/typed_command.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "os/stream.hpp"

namespace berth {
namespace {

// Slurm reads directives only above a script's first command.
constexpr size_t kScriptHeadBytes = 16U << 10U;

}  // namespace

TypedCommand::TypedCommand(std::vector<std::string> words)
    : words_(std::move(words)),
      assignments_(static_cast<size_t>(std::ranges::find_if_not(words_, is_assignment) - words_.begin())) {}

bool TypedCommand::is_exported_function() const {
  return assignments_ < words_.size() && setting(formatted("BASH_FUNC_{}%%", words_[assignments_]).c_str()) &&
         !find_program(words_[assignments_]);
}

std::vector<std::string> TypedCommand::arguments() const {
  std::vector<std::string> arguments = words_;
  // env would take a program like ./lr=0.1/run.sh for one more variable, and run nothing.
  const bool would_mislead_env =
      assignments_ > 0 && assignments_ < words_.size() && words_[assignments_].find('=') != std::string::npos;
  if (would_mislead_env || is_exported_function()) {
    std::vector<std::string> caller = shell_command("\"$@\"");
    caller.emplace_back("bash");
    arguments.insert(arguments.begin() + static_cast<std::ptrdiff_t>(assignments_), caller.begin(),
                     caller.end());
  }
  if (assignments_ > 0) arguments.insert(arguments.begin(), "/usr/bin/env");
  return arguments;
}

std::optional<CannotRun> TypedCommand::check() const {
  if (words_.empty() || is_exported_function()) return std::nullopt;
  if (assignments_ == words_.size())
    return CannotRun{127,
                     formatted("{} only sets a variable; put the command after it", quote(words_.back()))};
  std::optional<std::string> path = setting("PATH");
  for (const std::string& assignment : Words(words_).first(assignments_)) {
    if (assignment.starts_with("PATH=")) path = assignment.substr(assignment.find('=') + 1);
  }
  const auto program = find_program(words_[assignments_], path);
  return program ? std::nullopt : std::optional(program.error());
}

std::vector<std::string> TypedCommand::warnings() const {
  const std::string script = script_of(words_);
  std::vector<std::string> warnings;
  // Inside a Slurm job, the directives have done their work.
  const std::string head = setting("SLURM_JOB_ID") ? "" : read_head(script, kScriptHeadBytes);
  for (const auto& warning :
       {read_command(words_).warn_of_unreserved_cards(), warn_of_sbatch_lines(head, quote(script))}) {
    if (warning) warnings.push_back(*warning);
  }
  return warnings;
}

std::optional<std::string> warn_of_sbatch_lines(std::string_view text, std::string_view source) {
  if (!text.starts_with("#SBATCH") && text.find("\n#SBATCH") == std::string_view::npos) return std::nullopt;
  return formatted(
      "{} has #SBATCH lines, which berth does not read; ask for those with berth's own --gpus, --vram, "
      "--ram, "
      "--time-limit and --array, or for a cluster with `berth submit --slurm` and --sbatch=OPTION",
      source);
}

}  // namespace berth
