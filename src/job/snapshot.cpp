#include "job/snapshot.hpp"

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/text.hpp"
#include "job/code_files.hpp"
#include "job/code_version.hpp"
#include "job/command_reading.hpp"

namespace berth {
namespace {

constexpr const char* kSnapshotVariable = "BERTH_SNAPSHOT";
constexpr size_t kMaxListBytes = 64U << 20U;
constexpr size_t kMaxShellScriptBytes = 1U << 20U;

// Other shells, such as zsh, change $0 while they read a file with `.`.
bool keeps_its_name_in_a_sourced_file(std::string_view shell) {
  return is_among(base_name(shell), {"sh", "bash", "dash"});
}

std::vector<std::string> words_of_first_line(std::string_view text) {
  std::vector<std::string> words;
  if (!text.starts_with("#!")) return words;
  for (const std::string_view word : split(text.substr(2, text.find('\n') - 2), ' ')) {
    if (!word.empty()) words.emplace_back(word);
  }
  return words;
}

// `-e` and `-x`, but not `-c`, nor `-o`, whose value follows it.
bool is_simple_option(std::string_view word) {
  return word.size() > 1 && word[0] == '-' && word.find_first_not_of("eluvx", 1) == std::string_view::npos;
}

// A program often reads such a file as text, for its settings, and only imports come from the snapshot.
std::set<std::string> python_among_arguments(const JobSpec& spec, const std::string& root,
                                             const std::string& script) {
  std::set<std::string> names;
  for (const std::string& word : spec.command.arguments) {
    if (!word.ends_with(".py")) continue;
    const std::string value = word.substr(word.find('=') + 1);
    const std::string path = resolved(value.starts_with('/') ? value : spec.folder + '/' + value);
    if (const auto name = path_within(root, path); name && !script.empty() && path != script)
      names.insert(*name);
  }
  return names;
}

}  // namespace

void CodeSnapshot::remove() const {
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
}

std::optional<CodeSnapshot::ShellScript> CodeSnapshot::shell_script_of(
    const std::vector<std::string>& arguments, const std::string& folder) const {
  const Words words = without_wrappers(arguments);
  if (words.empty()) return std::nullopt;
  const bool names_shell = keeps_its_name_in_a_sourced_file(words[0]);
  const auto word =
      names_shell ? std::find_if_not(words.begin() + 1, words.end(), is_simple_option) : words.begin();
  if (word == words.end() || (!names_shell && word->find('/') == std::string::npos)) return std::nullopt;
  const auto name = path_within(read_file(root_file()).value_or(""),
                                resolved(word->starts_with('/') ? *word : folder + '/' + *word));
  const auto text = name ? read_file(copies() + '/' + *name, kMaxShellScriptBytes) : std::nullopt;
  // A script that finds its own folder through this variable would put its results beside the copy.
  if (!text || text->find("BASH_SOURCE") != std::string::npos) return std::nullopt;
  ShellScript script{arguments.size() - static_cast<size_t>(words.end() - word), *name};
  if (names_shell) return script;
  script.shell = words_of_first_line(*text);
  const Words shell = without_wrappers(script.shell);
  if (shell.empty() || !keeps_its_name_in_a_sourced_file(shell[0]) ||
      !std::all_of(shell.begin() + 1, shell.end(), is_simple_option))
    return std::nullopt;
  return script;
}

Result<CodeSnapshot::Code> CodeSnapshot::code_for(const JobSpec& spec) const {
  const auto root = read_file(root_file());
  const auto version = read_file(version_file());
  const auto others = read_file(others_file(), kMaxListBytes);
  if (!root || !version || !others || !exists(copies()) || !exists(python_hook())) {
    return fail(
        ErrorCode::not_found,
        "its snapshot {} is gone, or is not shared with this host; `berth retry --snapshot` takes a new one",
        printable(folder_, 200));
  }
  const auto shell_script = shell_script_of(spec.command.arguments, spec.folder);
  const std::string script = spec.script.path.empty() ? "" : resolved(spec.script.path);
  Code code{*version};
  StableHash changes;
  std::set<std::string> uncovered = python_among_arguments(spec, *root, script);
  for (const std::string_view entry : split(*others, '\0')) uncovered.emplace(entry);
  for (const std::string& name : uncovered) {
    if (name.empty() || !exists(copies() + '/' + name) || (shell_script && shell_script->name == name))
      continue;
    StableHash then;
    StableHash now;
    add_file_to(then, copies(), name);
    add_file_to(now, *root, name);
    if (then.value() == now.value()) continue;
    changes.add(in_eight_digits(now));
    if (code.changed_file.empty() || formatted("{}/{}", *root, name) == script) code.changed_file = name;
  }
  if (!code.changed_file.empty()) code.version += '+' + in_eight_digits(changes);
  return code;
}

void CodeSnapshot::apply_to(Command& command, Environment& environment, const std::string& folder) const {
  environment.apply({environment.with_first("PYTHONPATH", folder_), {kSnapshotVariable, folder_}});
  std::vector<std::string>& arguments = command.arguments;
  const auto script = shell_script_of(arguments, folder);
  if (!script) return;
  // The word after the text becomes $0, so the script still has its own name.
  std::vector<std::string> words = script->shell;
  words.insert(words.end(), {"-c", R"(berth_copy=$1; shift; . "$berth_copy")", arguments[script->place],
                             copies() + '/' + script->name});
  const auto place = arguments.erase(arguments.begin() + static_cast<std::ptrdiff_t>(script->place));
  arguments.insert(place, words.begin(), words.end());
  if (script->place == 0) command.program = arguments[0];
}

void CodeSnapshot::drop_from(Environment& environment) {
  const auto folder = environment.get(kSnapshotVariable);
  if (!folder) return;
  const std::string path = environment.get("PYTHONPATH").value_or("");
  std::vector<std::string> rest;
  for (const std::string_view entry : split(path, ':')) {
    if (entry != *folder) rest.emplace_back(entry);
  }
  environment.apply({{"PYTHONPATH", rest.empty() ? std::nullopt : std::optional(join(rest, ":"))},
                     {kSnapshotVariable, std::nullopt}});
}

}  // namespace berth
