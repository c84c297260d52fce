#include "job/command.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/text.hpp"
#include "job/command_reading.hpp"

namespace berth {
namespace {

// Zero if it can be executed, else errno.
int execute_error(const std::string& path) {
  struct stat file {};
  if (stat(path.c_str(), &file) != 0) return errno;
  if (S_ISDIR(file.st_mode)) return EISDIR;
  return access(path.c_str(), X_OK) == 0 ? 0 : errno;
}

std::optional<CannotRun> check_interpreter(const std::string& name, const std::string& path) {
  const std::string head = read_file(path, 256).value_or("");
  if (!head.starts_with("#!")) return std::nullopt;
  const size_t begin = std::min(head.find_first_not_of(" \t", 2), head.size());
  const std::string interpreter = head.substr(begin, head.find_first_of(" \t\n", begin) - begin);
  const int error = interpreter.empty() ? 0 : execute_error(interpreter);
  if (error == 0) return std::nullopt;
  return CannotRun{
      error == ENOENT ? 127 : 126,
      formatted("{} cannot be run: its interpreter {}: {}; {}", quote(name), quote(interpreter),
                errno_text(error),
                interpreter.ends_with('\r') ? "save it with Unix line endings" : "correct its first line")};
}

bool is_interpreter(std::string_view program) {
  program = program.substr(0, program.find_last_not_of("0123456789.") + 1);
  return is_shell(program) || is_among(program, {"python", "pypy", "ipython", "torchrun", "fish", "perl",
                                                 "ruby", "node", "julia", "Rscript", "lua"});
}

// The word that says what a command does: an interpreter's script or module, or else the program.
const std::string& work_of(Words words) {
  const std::string_view program = base_name(words[0]);
  for (size_t index = 1; is_interpreter(program) && index < words.size(); ++index) {
    const std::string& word = words[index];
    if (word == "-m" && index + 1 < words.size() && program.find("py") != std::string::npos)
      return words[index + 1];
    // Program text, or standard input: what follows is the program's own business.
    const bool is_short_option = word.size() > 1 && word[0] == '-' && word[1] != '-';
    if (word == "-" || (is_short_option && word.find_first_of("cp") != std::string::npos)) break;
    if (word.starts_with('-')) continue;
    // Only a file is a script; anything else may be an option's value.
    struct stat file {};
    if (stat(word.c_str(), &file) == 0 && S_ISREG(file.st_mode)) return word;
  }
  return words[0];
}

}  // namespace

CannotRun cannot_run(const std::string& name, int error_number) {
  if (error_number == ENOENT || error_number == ENOTDIR) {
    const bool is_one_string = name.find(' ') != std::string::npos;
    return {127, formatted("{}: command not found; {}", quote(name),
                           is_one_string ? "give the command as separate words, or through sh -c"
                                         : "check its spelling and PATH")};
  }
  if (error_number == E2BIG)
    return {126, formatted("{} was not started: its arguments and variables are more than Linux passes on "
                           "(`getconf ARG_MAX` bytes, and 128 KiB each); put the long ones in files",
                           quote(name))};
  if (error_number == EADDRINUSE)
    return {126, formatted("{} was not started: --port found no free port; end some servers", quote(name))};
  return {126, formatted("{} cannot be run: {}; {}", quote(name), errno_text(error_number),
                         error_number == EACCES ? "make it executable, or name its interpreter first"
                                                : "check that it is a program")};
}

tl::expected<std::string, CannotRun> find_program(const std::string& name,
                                                  const std::optional<std::string>& path) {
  std::vector<std::string> candidates;
  if (name.find('/') != std::string::npos) {
    candidates.push_back(name);
  } else if (!name.empty()) {
    const std::string folders = path.value_or("/usr/local/bin:/usr/bin:/bin");
    for (const std::string_view folder : split(folders, ':'))
      candidates.push_back(formatted("{}/{}", folder.empty() ? "." : folder, name));
  }
  int error = ENOENT;
  for (std::string& candidate : candidates) {
    const int found = execute_error(candidate);
    if (found == 0) {
      if (auto problem = check_interpreter(name, candidate))
        return tl::unexpected<CannotRun>(std::move(*problem));
      return std::move(candidate);
    }
    // A folder on PATH that cannot be searched does not make a missing command a forbidden one.
    if (candidate == name || (found == EACCES && exists(candidate))) error = found;
  }
  return tl::unexpected<CannotRun>(cannot_run(name, error));
}

std::string default_name(const std::vector<std::string>& arguments) {
  const Words wrapped = without_wrappers(arguments);
  const Words words = wrapped.empty() ? Words(arguments) : wrapped;
  // `{flags...}` stands for any number of words, so it cannot be a name.
  std::vector<std::string> fixed(words.begin(), words.end());
  if (std::erase_if(
          fixed, [](const std::string& word) { return word.starts_with('{') && word.ends_with("...}"); }) > 0)
    return fixed.empty() ? "job" : default_name(fixed);
  return std::string(base_name(work_of(words)));
}

std::string script_of(const std::vector<std::string>& arguments) {
  const Words words = without_wrappers(arguments);
  if (words.empty()) return "";
  const std::string& work = work_of(words);
  const bool is_program = &work == words.data();
  // A module such as torch.distributed.run, or berth's launcher for Hydra, runs a script that it is given.
  if (const auto place = static_cast<size_t>(&work - words.data()); !is_program && words[place - 1] == "-m") {
    for (const std::string& word : words.subspan(place + 1)) {
      if (word.ends_with(".py")) return word;
    }
  }
  return is_program && (work.find('/') == std::string::npos || is_interpreter(base_name(work))) ? "" : work;
}

std::string program_of(const std::vector<std::string>& arguments) {
  const Words words = without_wrappers(arguments);
  if (words.empty()) return "";
  const auto script = std::find_if(words.begin() + 1, words.end(),
                                   [](const std::string& word) { return !word.starts_with('-'); });
  return is_interpreter(base_name(words[0])) && script != words.end() ? words[0] + ' ' + *script : words[0];
}

}  // namespace berth
