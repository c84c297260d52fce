#include "job/program_text.hpp"

#include <algorithm>

#include "job/command_reading.hpp"

namespace berth {
namespace {

constexpr int kMaxNestedSubstitutions = 8;

// `/usr/bin/python3.12` becomes `python`.
std::string_view without_version(std::string_view path) {
  const std::string_view name = base_name(path);
  return name.substr(0, name.find_last_not_of("0123456789.-") + 1);
}

bool is_cluster_with(std::string_view word, std::string_view letters) {
  return word.starts_with('-') && !word.starts_with("--") && word.find_first_of(letters) != std::string::npos;
}

// The place of the text in `python -u -c TEXT` or `perl -e TEXT`, or zero.
size_t place_of_program_text(Words words, std::string_view letters) {
  for (size_t place = 1; place + 1 < words.size() && words[place].starts_with('-'); ++place) {
    const std::string& option = words[place];
    if (option == "--eval" || (!option.starts_with("--") && letters.find(option.back()) != std::string::npos))
      return place + 1;
    if (is_among(option, {"-W", "-X"})) ++place;
  }
  return 0;
}

// The place of the text in `su me -c TEXT` and its like, or zero.
size_t place_of_relayed_text(Words words) {
  const std::string_view program = base_name(words[0]);
  if (program == "env" && words.size() > 1 && (words[1].starts_with("-S") || words[1].starts_with("--split")))
    return words.size() > 2 && is_among(words[1], {"-S", "--split-string"}) ? 2 : 1;
  if (!is_among(program, {"su", "runuser", "flock", "script", "nix-shell", "sbatch"})) return 0;
  for (size_t place = 1; place < words.size(); ++place) {
    const std::string_view option = std::string_view(words[place]).substr(0, words[place].find('='));
    if (!is_among(option, {"--command", "--run", "--wrap"}) &&
        (program == "sbatch" || !is_cluster_with(option, "c")))
      continue;
    return std::min(option == words[place] ? place + 1 : place, words.size() - 1);
  }
  return 0;
}

// Whether the wrappers before a program pass all variables on to it.
bool keep_variables(Words wrappers) {
  for (size_t place = 0; place < wrappers.size(); ++place) {
    const std::string_view name = base_name(wrappers[place]);
    const bool has_option = place + 1 < wrappers.size() && wrappers[place + 1].starts_with('-');
    if (is_among(name, {"sudo", "doas", "pkexec"}) || (is_among(name, {"env", "exec"}) && has_option))
      return false;
  }
  return true;
}

TextKind kind_within_at(std::string_view shell_text, std::string_view piece, int depth) {
  if (depth > kMaxNestedSubstitutions) return TextKind::relayed;
  TextKind last = TextKind::data;
  for (const SimpleCommand& command : read_shell_line(shell_text).commands) {
    const Words program = without_wrappers(command.words);
    if (command.is_piped && !program.empty() && is_shell(base_name(program[0]))) return TextKind::relayed;
    const std::vector<TextKind> kinds = kinds_of(command.words);
    for (size_t place = 0; place < kinds.size(); ++place) {
      const std::string_view word = command.words[place];
      const size_t at = word.rfind(piece);
      if (at == std::string_view::npos) continue;
      last = std::max(last, kinds[place] >= TextKind::shell ? TextKind::relayed : kinds[place]);
      if (const size_t inner = word.find("$("); inner < at)
        last = std::max(last, kind_within_at(word.substr(inner + 2), piece, depth + 1));
      // A shell reads the index of an array as arithmetic, which can run commands.
      if (const size_t index = word.find('[');
          index < at && (word.find('$') < index || word.find("]=", at) != std::string::npos))
        return TextKind::relayed;
    }
  }
  return last;
}

}  // namespace

size_t place_of_shell_text(Words words) {
  bool has_c = false;
  size_t place = 1;
  for (; place < words.size() && words[place].find_first_of("-+") == 0; ++place) {
    const std::string& option = words[place];
    has_c = has_c || is_cluster_with(option, "c");
    if (option.starts_with("--") ? is_among(option, {"--rcfile", "--init-file", "--emulate"})
                                 : option.find_first_of("oO") != std::string::npos)
      ++place;
  }
  return has_c && place < words.size() ? place : 0;
}

std::vector<TextKind> kinds_of(Words words) {
  std::vector<TextKind> kinds(words.size(), TextKind::data);
  size_t first = words.size() - without_wrappers(words).size();
  while (first < words.size() && is_among(words[first], {"command", "builtin"})) ++first;
  for (size_t start = 0; start < words.size(); ++start) {
    const Words rest = words.subspan(start);
    const std::string_view name = without_version(rest[0]);
    const auto mark = [&](size_t place, TextKind kind) {
      if (place != 0) kinds[start + place] = std::max(kinds[start + place], kind);
    };
    if (is_shell(name) || is_among(name, {"ash", "mksh", "rbash"})) {
      const bool is_near = start == first && keep_variables(words.first(start));
      mark(place_of_shell_text(rest), is_near ? TextKind::shell : TextKind::distant_shell);
    } else if (is_among(name, {"fish", "csh", "tcsh"}) ||
               (start == first && rest[0].find_first_of("${") != std::string::npos)) {
      // A program that a variable or a placeholder names may be a shell.
      mark(place_of_shell_text(rest), TextKind::relayed);
    } else if (is_among(name, {"python", "pypy", "ipython"})) {
      mark(place_of_program_text(rest, "c"), TextKind::program);
    } else if (is_among(name, {"perl", "ruby", "node", "julia", "Rscript", "R", "lua"})) {
      mark(place_of_program_text(rest, "eE"), TextKind::program);
    } else if (start == first && is_among(name, {"ssh", "watch", "parallel", "tmux", "eval", "trap", "alias",
                                                 "let", "declare", "typeset", "local", "integer"})) {
      for (size_t place = 1; place < rest.size(); ++place) mark(place, TextKind::relayed);
    } else if (start <= first) {
      mark(place_of_relayed_text(rest), TextKind::relayed);
    }
  }
  return kinds;
}

TextKind kind_within(std::string_view shell_text, std::string_view piece) {
  return kind_within_at(shell_text, piece, 0);
}

}  // namespace berth
