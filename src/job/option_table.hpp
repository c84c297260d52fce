#pragma once

#include <span>

#include "job/job_spec.hpp"

namespace berth {

/// One option of `berth run` and `berth submit`. Its row is all that the help, the parsing, `change`, `retry`
/// and `--slurm` know of it.
struct JobOption {
  enum class Scope : std::uint8_t {
    /// `berth reserve` has it too.
    lease,
    command,
    /// Only `berth submit` has it.
    submitted,
  };
  Scope scope = Scope::command;
  const char* name = "";
  /// Empty for a flag.
  std::string_view placeholder;
  std::string_view help;
  Result<> (*set)(JobSpec& spec, std::string_view value) = nullptr;
  /// Why it cannot go with --slurm, and what to use instead. Empty if it can.
  std::string_view not_in_slurm;
  /// Undoes `set`. An option that has this can be given to `change` and `retry` too.
  void (*reset)(JobSpec& spec) = nullptr;
  /// What a shell offers, with spaces between them.
  std::string_view choices;
};
[[nodiscard]] std::span<const JobOption> job_options();
/// Null if there is none of that name.
[[nodiscard]] const JobOption* find_job_option(std::string_view name);

/// An option as it was typed.
struct GivenOption {
  std::string name;
  std::string value;
};
using GivenOptions = std::vector<GivenOption>;

/// What `change` or `retry` has given some of a submission's jobs, in place of what it says.
struct Amendment {
  GivenOptions options;
  std::optional<std::vector<std::string>> environment;
  /// The folder of a new snapshot, or empty.
  std::string snapshot;

  [[nodiscard]] bool empty() const { return options.empty() && !environment && snapshot.empty(); }
  /// Takes over what the later one changes.
  void add(const Amendment& later);
  void apply_to(JobSpec& spec) const;
};

/// Like parse_limit, but zero is refused: it would end the job or lease at once.
[[nodiscard]] Result<Duration> parse_lifetime(std::string_view text);
[[nodiscard]] Result<std::string> parse_shell_command(std::string_view text);

}  // namespace berth
