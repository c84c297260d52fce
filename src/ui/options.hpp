#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "scheduler/request.hpp"

namespace berth {

/// One command's words, starting with its own name.
using Arguments = std::span<char*>;

/// A command's options, over getopt_long. Abbreviations are refused, so that a new option never breaks a
/// script.
class Options {
 public:
  using Setter = std::function<Result<>(std::string_view)>;

  /// Both must be literals.
  Options(std::string_view usage, std::string_view summary) : usage_(usage), summary_(summary) {}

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
  void short_form(char letter) { options_.back().letter = letter; }

  /// The first other word starts a command, whose options are its own.
  void stop_at_command() { stops_at_command_ = true; }
  /// The words that are not options. For --help it prints the help, and exits.
  [[nodiscard]] Result<std::vector<std::string>> parse(Arguments arguments, size_t least_words,
                                                       size_t most_words) const;

 private:
  struct Option {
    const char* name;
    std::string_view placeholder;
    std::string_view help;
    Setter set;
    char letter = 0;
  };

  [[nodiscard]] std::string help() const;
  [[nodiscard]] Failure unknown(std::string_view command, std::string_view word) const;

  std::string_view usage_;
  std::string_view summary_;
  std::vector<Option> options_;
  bool stops_at_command_ = false;
};

constexpr size_t kAnyNumber = ~size_t{0};

[[nodiscard]] Result<std::vector<LeaseId>> parse_lease_ids(const std::vector<std::string>& words);
[[nodiscard]] Result<std::int64_t> parse_whole_number(std::string_view text, std::int64_t least,
                                                      std::int64_t most);

}  // namespace berth
