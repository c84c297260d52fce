#include "job/code_files.hpp"

#include <algorithm>
#include <array>
#include <filesystem>

#include "base/text.hpp"
#include "job/shell_line.hpp"
#include "os/capture.hpp"
#include "os/spawn.hpp"

namespace berth {
namespace {

constexpr size_t kMaxGitOutputBytes = 256U << 20U;
constexpr size_t kMaxNamesInAFolder = 20'000;

constexpr auto kEndingsOfCode = std::to_array<std::pair<FileKind, std::string_view>>({
    {FileKind::python, "py"},
    {FileKind::script, "sh bash R r jl lua m pl rb js ts"},
    {FileKind::compiled_source, "c cc cpp cxx h hpp cu cuh hip cl pyx rs go java f90"},
    {FileKind::settings, "yaml yml toml cfg ini gin jsonnet"},
});

std::string repository_around(std::string folder) {
  for (; !folder.empty(); folder.resize(folder.rfind('/'))) {
    if (exists(folder + "/.git")) return folder;
    if (folder.find('/') == std::string::npos) break;
  }
  return "";
}

void add_code_in(const std::string& folder, int levels_left, int barren_levels,
                 std::vector<std::string>& found) {
  std::vector<std::string> files;
  std::vector<std::string> folders;
  std::error_code error;
  size_t count = 0;
  for (std::filesystem::directory_iterator entry(folder, error), end;
       !error && entry != end && count++ < kMaxNamesInAFolder; entry.increment(error)) {
    const std::string path = entry->path().string();
    const std::string_view name = base_name(path);
    if (is_among(name, {"pyvenv.cfg", "conda-meta"})) return;
    if (name.starts_with('.') || is_among(name, {"__pycache__", "site-packages", "node_modules"})) continue;
    if (std::error_code unknown; !entry->is_symlink(unknown) && entry->is_directory(unknown)) {
      folders.push_back(path);
    } else if (kind_of_file(name) != FileKind::other) {
      files.push_back(path);
    }
  }
  found.insert(found.end(), files.begin(), files.end());
  const bool has_source = std::ranges::any_of(files, is_source) || base_name(folder) == "src";
  levels_left = has_source ? barren_levels : levels_left - 1;
  if (levels_left < 0) return;
  for (const std::string& inner : folders) add_code_in(inner, levels_left, barren_levels, found);
}

}  // namespace

FileKind kind_of_file(std::string_view path) {
  const size_t dot = path.rfind('.');
  if (dot == std::string_view::npos) return FileKind::other;
  // Most JSON is data or results.
  if (path.ends_with(".json"))
    return path.find("conf") == std::string_view::npos ? FileKind::other : FileKind::settings;
  for (const auto& [kind, endings] : kEndingsOfCode) {
    if (std::ranges::count(split(endings, ' '), path.substr(dot + 1)) > 0) return kind;
  }
  return FileKind::other;
}

std::vector<std::string> repositories_of(const JobSpec& spec) {
  const std::string script = spec.script.path.empty() ? "" : resolved(spec.script.path);
  std::vector<std::string> found{repository_around(script.substr(0, script.rfind('/')))};
  if (std::string of_folder = repository_around(resolved(spec.folder)); of_folder != found[0])
    found.push_back(std::move(of_folder));
  std::erase(found, "");
  return found;
}

std::string resolved(const std::string& path) {
  std::error_code error;
  const std::filesystem::path whole = std::filesystem::weakly_canonical(path, error);
  return error ? path : whole.string();
}

std::optional<std::string> path_within(const std::string& folder, const std::string& path) {
  return path.starts_with(folder + '/') ? std::optional(path.substr(folder.size() + 1)) : std::nullopt;
}

Result<std::vector<std::string>> ask_git(const std::string& repository, const JobSpec& spec,
                                         const std::vector<std::string>& arguments, Duration timeout) {
  Environment environment;
  environment.entries() = spec.environment;
  // A job that was submitted from one of git's hooks has these set for that hook.
  for (const char* name : {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"}) environment.unset(name);
  environment.set("GIT_OPTIONAL_LOCKS", "0");
  std::vector<std::string> words{find_program("git", environment.get("PATH")).value_or("git"), "-C",
                                 repository, "-c", "core.fsmonitor=false"};
  words.insert(words.end(), arguments.begin(), arguments.end());
  const auto answer = capture(words, std::move(environment), "", timeout, {kMaxGitOutputBytes, false});
  if (!answer) return fail(answer.error());
  if (answer->wait_status != 0)
    return fail(ErrorCode::invalid, "`git {}` failed with {}", arguments.at(0),
                describe_wait_status(answer->wait_status));
  std::vector<std::string> entries;
  for (const std::string_view entry : split(answer->output, '\0')) {
    if (!entry.empty()) entries.emplace_back(entry);
  }
  return entries;
}

std::vector<std::string> find_code_in(const std::string& folder, int barren_levels) {
  std::vector<std::string> found;
  add_code_in(folder, barren_levels, barren_levels, found);
  std::ranges::sort(found);
  return found;
}

}  // namespace berth
