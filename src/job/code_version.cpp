#include "job/code_version.hpp"

#include <sys/stat.h>

#include <set>

#include "base/text.hpp"
#include "job/code_files.hpp"

namespace berth {
namespace {

// The job's lease stands unused meanwhile.
constexpr Duration kGitPatience = std::chrono::seconds(3);
constexpr size_t kCommitDigits = 12;
constexpr size_t kMaxHashedBytes = 4U << 20U;
constexpr int kMaxNestedRepositories = 3;

/// What `git status` says of a repository.
struct WorkingTree {
  std::string commit;
  /// The code that differs from the commit, and the repositories inside this one that may.
  std::set<std::string> changed;
};

// The path is the last field of an entry, and may have spaces in it.
std::string after_fields(std::string_view entry, int count) {
  for (; count > 0; --count) entry.remove_prefix(entry.find(' ') + 1);
  return std::string(entry);
}

void add_untracked_folder(const std::string& root, const std::string& folder, WorkingTree& tree) {
  for (const std::string& path : find_code_in(folder, 0)) {
    if (is_source(path)) tree.changed.insert(path.substr(root.size() + 1));
  }
}

// git is not asked to list untracked folders, since one may hold a million results.
WorkingTree read_status(const std::string& root, const std::string& script,
                        const std::vector<std::string>& entries) {
  WorkingTree tree;
  for (const std::string& entry : entries) {
    if (entry.starts_with("# branch.oid ")) tree.commit = after_fields(entry, 2).substr(0, kCommitDigits);
    if (entry.starts_with('#')) continue;
    const bool is_tracked = !entry.starts_with('?');
    const std::string name = after_fields(entry, !is_tracked ? 1 : entry.starts_with('u') ? 10 : 8);
    const std::string path = formatted("{}/{}", root, name);
    if (name.ends_with('/')) {
      add_untracked_folder(root, path.substr(0, path.size() - 1), tree);
      if (script.starts_with(path)) add_untracked_folder(root, script.substr(0, script.rfind('/')), tree);
    } else if (is_source(name) || path == script ||
               (is_tracked && (kind_of_file(name) == FileKind::settings || exists(path + "/.git")))) {
      tree.changed.insert(name);
    }
  }
  return tree;
}

// Empty if git does not take the folder for a repository, or is not installed.
std::string version_in_git(const std::string& root, const JobSpec& spec, int depth) {
  const auto entries = ask_git(root, spec,
                               {"status", "--porcelain=v2", "-z", "--branch", "--no-ahead-behind",
                                "--no-renames", "--untracked-files=normal"},
                               kGitPatience);
  if (!entries) {
    const auto head = entries.error().code == ErrorCode::timed_out
                          ? ask_git(root, spec, {"rev-parse", "HEAD"}, kGitPatience)
                          : entries;
    return head && !head->empty() ? head->front().substr(0, kCommitDigits) + "+unknown" : "";
  }
  const std::string script = spec.script.path.empty() ? "" : resolved(spec.script.path);
  const WorkingTree tree = read_status(root, script, *entries);
  StableHash changes;
  for (const std::string& name : tree.changed) {
    const std::string path = formatted("{}/{}", root, name);
    if (depth < kMaxNestedRepositories && exists(path + "/.git"))
      changes.add(version_in_git(path, spec, depth + 1));
    add_file_to(changes, root, name);
  }
  // The script counts even if it lies outside the repository or git ignores it. To find out the second takes
  // another call, which is needed only once the script has been edited.
  const bool has_unseen_script =
      depth == 0 && !script.empty() &&
      (!path_within(root, script) ||
       (spec.script.has_changed() && ask_git(root, spec, {"check-ignore", "-q", script}, kGitPatience)));
  if (has_unseen_script) add_file_to(changes, "", script);
  const std::string commit = tree.commit.starts_with('(') ? "no-commit" : tree.commit;
  return tree.changed.empty() && !has_unseen_script ? commit : commit + '+' + in_eight_digits(changes);
}

}  // namespace

std::string read_code_version(const JobSpec& spec) {
  std::vector<std::string> versions;
  // Only the first has to account for the script.
  for (const std::string& root : repositories_of(spec))
    versions.push_back(version_in_git(root, spec, versions.empty() ? 0 : 1));
  std::erase(versions, "");
  if (!versions.empty() || spec.script.path.empty()) return join(versions, "/");
  const std::string& script = spec.script.path;
  StableHash checksum;
  add_file_to(checksum, script.substr(0, script.rfind('/')), script.substr(script.rfind('/') + 1));
  return "script:" + in_eight_digits(checksum);
}

void add_file_to(StableHash& hash, const std::string& folder, const std::string& name) {
  const std::string path = formatted("{}/{}", folder, name);
  struct stat file {};
  hash.add(name);
  // To open a FIFO could block.
  if (stat(path.c_str(), &file) != 0 || !S_ISREG(file.st_mode)) return;
  hash.add(std::to_string(file.st_size)).add(read_file(path, kMaxHashedBytes).value_or(""));
}

std::string in_eight_digits(const StableHash& hash) {
  return formatted("{:08x}", static_cast<std::uint32_t>(hash.value() ^ (hash.value() >> 32U)));
}

}  // namespace berth
