#include "ui/options.hpp"

#include <getopt.h>
#include <unistd.h>

#include <algorithm>

#include "base/text.hpp"
#include "ui/completion.hpp"
#include "ui/console.hpp"

namespace berth {
namespace {

// Above every letter.
constexpr int kFirstOptionCode = 256;

}  // namespace

void Options::flag(const char* name, std::string_view help, bool& value) {
  option(name, "", help, [&value](std::string_view) {
    value = true;
    return Result<>();
  });
}

void Options::option(const char* name, std::string_view placeholder, std::string_view help, Setter set) {
  help_.options.push_back({name, placeholder, help});
  setters_.push_back(std::move(set));
}

Failure Options::unknown(std::string_view command, std::string_view word) const {
  const std::string_view name = word.substr(0, word.find('='));
  std::vector<std::string> names;
  names.reserve(help_.options.size());
  for (const OptionHelp& option : help_.options) names.push_back(formatted("--{}", option.name));
  if (std::ranges::count(names, name) > 0)
    return fail(ErrorCode::invalid, "{}: {} takes no value; leave it out", quote(word), name);
  const auto completed = std::ranges::find_if(
      names, [&](const std::string& full) { return name.size() > 2 && full.starts_with(name); });
  const auto guess = completed != names.end() ? *completed : closest(name, names);
  return fail(ErrorCode::invalid, "{} is not an option of `berth {}`; {}", quote(name), command,
              guess ? formatted("did you mean {}?", *guess) : formatted("see `berth {} --help`", command));
}

Result<std::vector<std::string>> Options::parse(Arguments arguments, size_t least_words,
                                                size_t most_words) const {
  const std::string_view first = arguments.size() > 1 ? arguments[1] : "";
  if (first == kCompletionOption) _exit(print(complete(help_, arguments.subspan(2))) ? 0 : kExitRefused);
  if (first.starts_with(kManPageOption)) _exit(print(help_asked_by(first, help_)) ? 0 : kExitRefused);
  // `-` hands over other words in their order, so the word that getopt is at is always known.
  std::string letters = stops_at_command_ ? "+:h" : "-:h";
  std::vector<::option> table{{"help", no_argument, nullptr, 'h'}};
  for (const OptionHelp& option : help_.options) {
    const int code =
        option.letter != 0 ? option.letter : kFirstOptionCode + static_cast<int>(table.size()) - 1;
    table.push_back(
        {option.name, option.placeholder.empty() ? no_argument : required_argument, nullptr, code});
    if (option.letter != 0)
      letters += formatted("{}{}", option.letter, option.placeholder.empty() ? "" : ":");
  }
  table.push_back({});

  const std::string_view command = arguments[0];
  std::vector<std::string> words;
  optind = 1;
  while (static_cast<size_t>(optind) < arguments.size()) {
    const std::string_view word = arguments[static_cast<size_t>(optind)];
    const int code = getopt_long(static_cast<int>(arguments.size()), arguments.data(), letters.c_str(),
                                 table.data(), nullptr);
    if (code == -1) break;
    if (code == 'h') _exit(print(help_.text()) ? 0 : kExitRefused);
    if (code == 1) {
      words.emplace_back(optarg);
      continue;
    }
    if (code == '?') return unknown(command, word);
    const int found = code == ':' ? optopt : code;
    const OptionHelp& option = found >= kFirstOptionCode
                                   ? help_.options.at(static_cast<size_t>(found - kFirstOptionCode))
                                   : *std::ranges::find(help_.options, found, &OptionHelp::letter);
    if (word.starts_with("--") && word.substr(2, word.find('=') - 2) != option.name)
      return unknown(command, word);
    if (code == ':' || (optarg != nullptr && std::string_view(optarg) == "--")) {
      return fail(ErrorCode::invalid, "--{0} has no value; write --{0} {1}", option.name, option.placeholder);
    }
    if (auto set =
            setters_[static_cast<size_t>(&option - help_.options.data())](optarg == nullptr ? "" : optarg);
        !set) {
      return fail(ErrorCode::invalid, "--{}: {}", option.name, set.error().message);
    }
  }
  words.insert(words.end(), arguments.begin() + optind, arguments.end());
  if (words.size() > most_words)
    return fail(ErrorCode::invalid, "{} is one word too many; write `{}`", quote(words[most_words]),
                help_.usage);
  if (words.size() < least_words) {
    return fail(ErrorCode::invalid, "{} is missing; write `{}`",
                stops_at_command_ ? "the command" : "an argument", help_.usage);
  }
  return words;
}

Result<std::vector<LeaseId>> parse_lease_ids(const std::vector<std::string>& words) {
  std::vector<LeaseId> ids;
  for (const std::string& word : words) {
    const auto id = parse_lease_id(word);
    if (!id) return fail(id.error());
    if (std::ranges::count(ids, *id) == 0) ids.push_back(*id);
  }
  return ids;
}

}  // namespace berth
