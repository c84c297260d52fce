#include "queue/sweep.hpp"

#include <algorithm>
#include <set>

#include "base/plain_text.hpp"
#include "base/text.hpp"

namespace berth {
namespace {

// The most that Linux passes as one argument.
constexpr size_t kMaxCommandBytes = (128U << 10U) - 1;

Failure too_many_jobs(std::string_view what) {
  return fail(ErrorCode::invalid,
              "{} makes over 1,000,000 jobs; submit it in parts, or give each job more to do", what);
}

std::optional<IndexRun> parse_index_run(std::string_view text) {
  const auto by_colon = split(text, ':');
  const auto ends = split(by_colon.empty() ? text : by_colon[0], '-');
  if (by_colon.empty() || by_colon.size() > 2 || ends.empty() || ends.size() > 2) return std::nullopt;
  const auto first = to_integer<std::int64_t>(trim(ends.front()));
  const auto last = to_integer<std::int64_t>(trim(ends.back()));
  const auto step = by_colon.size() == 2 ? to_integer<std::int64_t>(trim(by_colon[1])) : 1;
  if (!first || !last || !step || *first > *last || *step < 1) return std::nullopt;
  return IndexRun{*first, *step, static_cast<std::uint64_t>((*last - *first) / *step) + 1};
}

std::optional<std::int64_t> repeated_index(const std::vector<IndexRun>& runs) {
  if (runs.size() == 1) return std::nullopt;
  std::vector<std::int64_t> indices;
  for (const IndexRun& run : runs) {
    for (std::uint64_t place = 0; place < run.count; ++place)
      indices.push_back(run.first + static_cast<std::int64_t>(place) * run.step);
  }
  std::ranges::sort(indices);
  const auto twice = std::ranges::adjacent_find(indices);
  return twice == indices.end() ? std::nullopt : std::optional(*twice);
}

size_t trailing_backslashes(std::string_view line) { return line.size() - (line.find_last_not_of('\\') + 1); }

// As in a script that started them all at once. Left there, it would hide the command's exit status.
void drop_ampersand(std::string& commands, size_t command_begins) {
  if (commands.size() < command_begins + 2 || commands.back() != '&') return;
  if (const char before = commands[commands.size() - 2]; before != '&' && before != '\\') commands.pop_back();
}

// Editors and web pages leave no-break spaces at the ends of lines, and DOS a Ctrl-Z at the end of a file.
std::string_view without_padding(std::string_view line) {
  for (size_t before = line.size() + 1; line.size() < before;) {
    before = line.size();
    const std::string_view bare = trim(line);
    // A space after a backslash is an argument.
    const bool ends_in_escape = trailing_backslashes(bare) % 2 == 1 && bare.end() != line.end();
    line = ends_in_escape ? std::string_view(bare.data(), bare.size() + 1) : bare;
    for (const std::string_view padding : {"\xC2\xA0", "\xEF\xBB\xBF", "\x1A"}) {
      if (line.starts_with(padding)) line.remove_prefix(padding.size());
      if (line.ends_with(padding)) line.remove_suffix(padding.size());
    }
  }
  return line;
}

// Any other file that is sourced may be the work itself.
bool names_an_environment(std::string_view path) {
  const std::string_view file = base_name(path);
  return file.starts_with("activate") || file.starts_with("setup") || file.ends_with("env") ||
         file.ends_with("env.sh") || is_among(file, {".bashrc", ".profile", ".bash_profile", "conda.sh"});
}

// Such a command changes the shell that runs it, and nothing else.
bool prepares_the_shell(const SimpleCommand& command) {
  const Words words(std::ranges::find_if_not(command.words, is_assignment), command.words.end());
  if (words.empty() || is_among(words[0], {"export", "declare", "readonly", "unset", "alias", "cd", "pushd",
                                           "popd", "deactivate"}))
    return true;
  if (words.size() < 2) return false;
  if (is_among(words[0], {"conda", "mamba", "micromamba", "module", "ml", "spack"}))
    return is_among(words[1], {"activate", "deactivate", "load", "add", "unload", "purge", "use"});
  if (words[0] == "eval") return words[1].starts_with("$(") && words[1].find("hook") != std::string::npos;
  return is_among(words[0], {"source", "."}) && names_an_environment(words[1]);
}

Result<> check_stands_alone(const ShellLine& line, std::string_view text) {
  const auto is_work = [](const SimpleCommand& command) {
    return !prepares_the_shell(command) && command.words[0] != "mkdir";
  };
  const bool only_prepares =
      std::ranges::any_of(line.commands, prepares_the_shell) && std::ranges::none_of(line.commands, is_work);
  if (!only_prepares && !line.is_part_of_block) return {};
  return fail(ErrorCode::invalid,
              "{} {}, but each line is a job with a shell of its own; {}, or submit the file as one job with "
              "`-- bash FILE`",
              quote(text), only_prepares ? "prepares for later lines" : "is part of a longer block",
              only_prepares ? "run it before `berth submit` or put it on every line"
                            : "write a line for each command");
}

// Checks a whole command, and notes what its submitter has to look into.
Result<> examine_line(std::string_view text, size_t number, CommandFile& file,
                      std::set<std::string>& choices_seen) {
  constexpr size_t kMaxChoices = 256;
  const ShellLine line = read_shell_line(text);
  const CommandReading reading = read_command(line);
  if (!file.escaping_its_lease && reading.warn_of_unreserved_cards())
    file.escaping_its_lease = {number, reading};
  if (const std::string choice = reading.choice_of_cards();
      !choice.empty() && choices_seen.size() < kMaxChoices && choices_seen.insert(choice).second)
    file.naming_cards.push_back({number, reading});
  return check_stands_alone(line, text).and_then([&] { return reading.check_waits_for_its_work(); });
}

}  // namespace

Result<Array> parse_array(std::string_view text) {
  Array array;
  const size_t percent = text.find('%');
  if (percent != std::string_view::npos) {
    array.at_once = to_integer<std::uint32_t>(trim(text.substr(percent + 1))).value_or(0);
    if (array.at_once == 0) {
      return fail(ErrorCode::invalid, "{} has no number above zero after its %; write it like 1-100%4",
                  quote(text));
    }
  }
  std::uint64_t count = 0;
  for (const std::string_view part : split(text.substr(0, percent), ',')) {
    const auto run = parse_index_run(part);
    if (!run) {
      return fail(ErrorCode::invalid,
                  "{} is not a rising range of indices; write it like 1-100, 0-90:10 or 1,5,9", quote(text));
    }
    count += run->count;
    if (count > kMaxJobsPerSubmission) return too_many_jobs(quote(text));
    array.indices.push_back(*run);
  }
  if (const auto index = repeated_index(array.indices))
    return fail(ErrorCode::invalid, "{} has the index {} twice; give each once", quote(text), *index);
  return array;
}

Result<CommandFile> parse_command_file(std::string_view bytes, std::string_view source) {
  const std::string text = plain_text(bytes);
  CommandFile file;
  std::string& commands = file.commands;
  std::set<std::string> choices_seen;
  size_t command_begins = 0;
  std::uint64_t count = 0;
  size_t number = 0;
  for (const std::string_view raw : split(text, '\n')) {
    ++number;
    const bool is_continued = commands.size() > command_begins;
    const std::string_view line = is_continued ? raw : without_padding(raw);
    if (!is_continued && (line.empty() || line.starts_with('#'))) continue;
    if (line.find('\0') != std::string_view::npos) {
      return fail(ErrorCode::invalid, "{}, line {}, has a NUL byte; give a text file with one command a line",
                  source, number);
    }
    const bool continues = trailing_backslashes(line) % 2 == 1;
    commands += line.substr(0, line.size() - (continues ? 1 : 0));
    if (commands.size() - command_begins > kMaxCommandBytes) {
      return fail(ErrorCode::invalid,
                  "{}, line {}, is over 128 KiB, which Linux cannot run; put it in a script", source, number);
    }
    if (continues) continue;
    drop_ampersand(commands, command_begins);
    if (++count > kMaxJobsPerSubmission) return too_many_jobs(source);
    if (auto fine =
            examine_line(std::string_view(commands).substr(command_begins), number, file, choices_seen);
        !fine)
      return fail(ErrorCode::invalid, "{}, line {}: {}", source, number, fine.error().message);
    commands += '\n';
    command_begins = commands.size();
  }
  if (commands.size() > command_begins)
    return fail(ErrorCode::invalid, "{} ends in a backslash; finish its last command", source);
  if (count == 0) {
    return fail(ErrorCode::invalid,
                "{} holds no command; give one a line, or write `berth submit -- COMMAND...`", source);
  }
  return file;
}

}  // namespace berth
