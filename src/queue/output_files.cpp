#include "queue/output_files.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <unordered_set>

#include "base/hash.hpp"
#include "base/text.hpp"

namespace berth {
namespace {

constexpr size_t kMaxPathShown = 400;

std::string canonical_path(const std::string& path) {
  std::error_code error;
  const std::filesystem::path found = std::filesystem::weakly_canonical(path, error);
  // Such a file cannot be opened either, which its job will say.
  return (error ? std::filesystem::path(path).lexically_normal() : found).string();
}

}  // namespace

Result<> OutputCheck::run(JobId first_job, const Accept& accept) {
  if (submission_.output.empty()) return {};
  std::unordered_set<std::uint64_t> seen;
  JobId next_job = first_job;
  return for_each_index(submission_, [&](std::optional<std::int64_t> index) -> Result<> {
    const JobId job = next_job++;
    const std::string named = member_output(submission_, submission_.grid.params_of(index), {job, index});
    if (auto inside = check_stays_inside(named); !inside) return inside;
    struct stat file {};
    const bool is_link = lstat(named.c_str(), &file) == 0 && S_ISLNK(file.st_mode);
    if (is_link && stat(named.c_str(), &file) != 0) file = {};
    if (S_ISDIR(file.st_mode) || named.ends_with('/') || named.ends_with("/.")) {
      return fail(ErrorCode::invalid, "--output: {} is a folder; name a file in it, like logs/{{job}}.log",
                  printable(named, kMaxPathShown));
    }
    if (is_stream_name(named) || (file.st_mode != 0 && !S_ISREG(file.st_mode))) return {};
    const std::string path = resolved(named, is_link);
    if (submission_.if_output_exists != IfFileExists::append &&
        !seen.insert(StableHash().add(path).value()).second) {
      return fail(
          ErrorCode::invalid,
          "--output {} is the same file for several jobs, {}; put {{job}} in it, or share it with --append",
          quote(submission_.output), printable(path, kMaxPathShown));
    }
    return check_is_free(path, file.st_size > 0).map([&] { accept(path, job); });
  });
}

Result<> OutputCheck::check_stays_inside(const std::string& path) const {
  const std::string& pattern = submission_.output;
  if (submission_.grid.empty()) return {};
  std::string folder = pattern.substr(0, pattern.rfind('/', pattern.find('{')) + 1);
  if (!pattern.starts_with('/')) folder.insert(0, submission_.folder + '/');
  if (path.starts_with(folder) &&
      std::ranges::count(split(std::string_view(path).substr(folder.size()), '/'), "..") == 0)
    return {};
  return fail(ErrorCode::invalid,
              "--output {} comes to {}, as a parameter's value leads out of the folder {}; name the logs by "
              "{{job}} or by another parameter",
              quote(pattern), printable(path, kMaxPathShown), printable(folder, kMaxPathShown));
}

Result<> OutputCheck::check_is_free(const std::string& path, bool has_content) const {
  if (submission_.if_output_exists != IfFileExists::refuse) return {};
  const std::optional<Job> user = find_user_(path);
  if (!has_content && !(user && is_in(user->state, kUnfinished))) return {};
  return fail(ErrorCode::invalid, "--output: {} {}; name another file, or add --overwrite or --append",
              printable(path, kMaxPathShown),
              user ? formatted("is the log of job {} ({})", user->id, to_string(user->state))
                   : "has content already");
}

std::string OutputCheck::resolved(const std::string& path, bool is_link) {
  if (is_link) {
    // The link may lead to a file that its job has yet to make.
    std::error_code ignored;
    return canonical_path(std::filesystem::path(path).parent_path() /
                          std::filesystem::read_symlink(path, ignored));
  }
  const size_t name = path.rfind('/') + 1;
  if (const std::string folder = path.substr(0, name); folder != last_folder_.first) {
    last_folder_ = {folder, canonical_path(folder)};
    if (!last_folder_.second.ends_with('/')) last_folder_.second += '/';
  }
  return last_folder_.second + path.substr(name);
}

std::string planned_output(const Submission& submission, std::optional<std::int64_t> index) {
  std::string path = member_output(submission, submission.grid.params_of(index), {kHighestJobId, index});
  replace_all(path, std::to_string(kHighestJobId), "{job}");
  return path;
}

}  // namespace berth
