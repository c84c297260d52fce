#include "queue/sweep.hpp"

#include <algorithm>
#include <set>

#include "base/plain_text.hpp"
#include "base/text.hpp"
#include "queue/grid_text.hpp"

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
  const auto ends = split(by_colon[0], '-');
  if (by_colon.size() > 2 || ends.size() > 2) return std::nullopt;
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

// A space after a backslash is an argument, and stays.
std::string_view without_padding_of_line(std::string_view line) {
  const std::string_view bare = without_padding(line);
  const bool ends_in_escape = trailing_backslashes(bare) % 2 == 1 && bare.end() != line.end();
  return {bare.data(), bare.size() + (ends_in_escape ? 1 : 0)};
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

// A shell's status is that of its last command, and a bare `wait` succeeds whatever it has waited for.
Result<> check_status_is_kept(const ShellLine& line, std::string_view text) {
  const auto gives_a_status = [](const SimpleCommand& command) {
    const std::string& program = command.words[0];
    return !prepares_the_shell(command) && !is_among(program, {"disown", "echo", "sleep", "true"}) &&
           (program != "wait" || command.words.size() > 1);
  };
  const auto ends = line.commands.end();
  const auto last = ends - static_cast<std::ptrdiff_t>(line.commands_after_background.value_or(0));
  const bool all_is_in_background = line.final_ampersand && line.commands_after_background;
  if (!line.commands_after_background || (!all_is_in_background && std::any_of(last, ends, gives_a_status)))
    return {};
  return fail(
      ErrorCode::invalid,
      "{} runs its work in the background, so the job would succeed even if that failed; remove the &, "
      "and give each command a line of its own",
      quote(text));
}

// Checks the command that starts at `begin`, and notes what its submitter has to look into.
Result<> examine_line(size_t begin, size_t number, CommandFile& file, std::set<std::string>& choices_seen) {
  constexpr size_t kMaxChoices = 256;
  const std::string text = file.commands.substr(begin);
  if (is_line_of_yaml(text))
    return fail(ErrorCode::invalid,
                "{} is YAML, which berth does not read; give one command a line, or list values like --param "
                "lr=0.1,0.01",
                quote(text));
  const ShellLine line = read_shell_line(text);
  // A script that started its commands all at once ends each with an &, which would hide their exit status.
  if (line.final_ampersand) file.commands.erase(begin + *line.final_ampersand, 1);
  if (!file.first_for_slurm && std::ranges::any_of(line.commands, asks_slurm, &SimpleCommand::words))
    file.first_for_slurm = number;
  const CommandReading reading = read_command(line);
  if (!file.escaping_its_lease && reading.warn_of_unreserved_cards())
    file.escaping_its_lease = {number, reading};
  if (const std::string choice = reading.choice_of_cards();
      !choice.empty() && choices_seen.size() < kMaxChoices && choices_seen.insert(choice).second)
    file.naming_cards.push_back({number, reading});
  return check_stands_alone(line, text)
      .and_then([&] { return check_status_is_kept(line, text); })
      .and_then([&] { return reading.check_waits_for_its_work(); });
}

}  // namespace

bool asks_slurm(Words command) {
  const Words words = without_wrappers(command);
  return !words.empty() && is_among(base_name(words[0]), {"srun", "sbatch", "salloc"});
}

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
  const std::string text = utf8_text(bytes);
  CommandFile file;
  std::string& commands = file.commands;
  std::set<std::string> choices_seen;
  size_t command_begins = 0;
  std::uint64_t count = 0;
  size_t number = 0;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view raw = take_line(rest);
    ++number;
    const bool is_continued = commands.size() > command_begins;
    const std::string_view line = is_continued ? raw : without_padding_of_line(raw);
    if (!is_continued && (line.empty() || line.starts_with('#'))) continue;
    if (line.find('\0') != std::string_view::npos) {
      return fail(ErrorCode::invalid, "{}, line {}, has a NUL byte; give a text file with one command a line",
                  source, number);
    }
    // As in a shell, a backslash at the end of a comment continues nothing.
    const bool continues = trailing_backslashes(line) % 2 == 1 &&
                           (line.find('#') == std::string_view::npos ||
                            !read_shell_line(commands.substr(command_begins).append(line)).has_comment);
    commands += line.substr(0, line.size() - (continues ? 1 : 0));
    if (commands.size() - command_begins > kMaxCommandBytes) {
      return fail(ErrorCode::invalid,
                  "{}, line {}, is over 128 KiB, which Linux cannot run; put it in a script", source, number);
    }
    if (continues) continue;
    if (++count > kMaxJobsPerSubmission) return too_many_jobs(source);
    if (auto fine = examine_line(command_begins, number, file, choices_seen); !fine)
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
