#pragma once

#include <string>
#include <vector>

#include "job/job_spec.hpp"

namespace berth {

// Which files make up a project's code. They are told from data and results by their names alone.

enum class FileKind : std::uint8_t {
  other,
  /// Programs also write such files, so only one that git tracks counts as code.
  settings,
  compiled_source,
  script,
  python,
};
[[nodiscard]] FileKind kind_of_file(std::string_view path);
[[nodiscard]] inline bool is_source(std::string_view path) { return kind_of_file(path) > FileKind::settings; }

/// The tops of the git repositories that hold the job's script and its folder: none, one or two.
[[nodiscard]] std::vector<std::string> repositories_of(const JobSpec& spec);
/// The same path without links, `.` and `..`, as far as it exists.
[[nodiscard]] std::string resolved(const std::string& path);
/// `path` from `folder` on, if it is inside that. Neither may have links in it.
[[nodiscard]] std::optional<std::string> path_within(const std::string& folder, const std::string& path);

/// What git prints in `repository`, split at its NULs. It takes no lock there, and leaves no process behind.
[[nodiscard]] Result<std::vector<std::string>> ask_git(const std::string& repository, const JobSpec& spec,
                                                       const std::vector<std::string>& arguments,
                                                       Duration timeout);

/// The code in a folder about which git says nothing, in order. To keep out of data sets, the search passes
/// through at most `barren_levels` folders in a row that have no source file. It leaves out hidden folders
/// and installed packages, and reads at most 20,000 names in a folder.
[[nodiscard]] std::vector<std::string> find_code_in(const std::string& folder, int barren_levels);

}  // namespace berth
