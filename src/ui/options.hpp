#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/command_help.hpp"
#include "base/whole_number.hpp"
#include "scheduler/request.hpp"

namespace berth {

/// One command's words, starting with its own name.
using Arguments = std::span<char*>;

/// A command's options, over getopt_long. Abbreviations are refused, so that a new option never breaks a
/// script.
class Options {
 public:
  using Setter = std::function<Result<>(std::string_view)>;

  /// `usage` follows the word `berth`. `summary` must be a literal.
  Options(std::string_view usage, std::string_view summary) : help_{"berth " + std::string(usage), summary} {}

  void flag(const char* name, std::string_view help, bool& value);
  void option(const char* name, std::string_view placeholder, std::string_view help, Setter set);
  template <typename T, typename Parsed>
  void option(const char* name, std::string_view placeholder, std::string_view help, T& value,
              Result<Parsed> (*convert)(std::string_view)) {
    option(name, placeholder, help, [&value, convert](std::string_view text) {
      return convert(text).map([&](Parsed parsed) { value = std::move(parsed); });
    });
  }
  /// `-f` for the option that was added last.
  void short_form(char letter) { help_.options.back().letter = letter; }

  /// The values that the shell offers for the option that was added last.
  void choices(std::vector<std::string_view> values) { help_.options.back().choices = std::move(values); }
  /// What a shell offers for the other words; see CommandHelp.
  void operands(std::vector<std::string_view> kinds) { help_.operands = std::move(kinds); }
  /// The first other word starts a command, whose options are its own.
  void stop_at_command() { stops_at_command_ = true; }
  /// The words that are not options. If they ask for help or for completions, it prints that and exits.
  [[nodiscard]] Result<std::vector<std::string>> parse(Arguments arguments, size_t least_words,
                                                       size_t most_words) const;

 private:
  [[nodiscard]] Failure unknown(std::string_view command, std::string_view word) const;

  CommandHelp help_;
  /// One for each option.
  std::vector<Setter> setters_;
  bool stops_at_command_ = false;
};

constexpr size_t kAnyNumber = ~size_t{0};

[[nodiscard]] Result<std::vector<LeaseId>> parse_lease_ids(const std::vector<std::string>& words);

template <typename Number>
[[nodiscard]] Options::Setter whole_number_into(Number& number, std::int64_t least, std::int64_t most) {
  return [&number, least, most](std::string_view text) {
    return parse_whole_number(text, least, most).map([&](std::int64_t parsed) {
      number = static_cast<Number>(parsed);
    });
  };
}

}  // namespace berth
