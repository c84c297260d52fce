#pragma once

#include "job/job_spec.hpp"

namespace berth {

/// A copy of a project's code, which `--snapshot` takes. A job is not moved into it. The job keeps its folder
/// and all its paths, and only the text that Python and the job's own shell execute is read from the copy. So
/// nothing that a job writes can end up in the copy, and no file that it reads as data can be out of date.
class CodeSnapshot {
 public:
  explicit CodeSnapshot(std::string folder) : folder_(std::move(folder)) {}

  /// It has the project's files under their own names.
  [[nodiscard]] std::string copies() const { return folder_ + "/files"; }
  /// Python runs this at its start, once the snapshot's folder is on its path.
  [[nodiscard]] std::string python_hook() const { return folder_ + "/sitecustomize.py"; }
  /// These hold the project's path, the version of its code, and the names of the copies that are not Python.
  [[nodiscard]] std::string root_file() const { return folder_ + "/root"; }
  [[nodiscard]] std::string version_file() const { return folder_ + "/version"; }
  [[nodiscard]] std::string others_file() const { return folder_ + "/others"; }
  void remove() const;

  /// What a job would run if it started now.
  struct Code {
    std::string version;
    /// A file that the job would read as it is now, and that has changed. Empty if there is none.
    std::string changed_file;
  };
  /// Fails if the snapshot is gone.
  [[nodiscard]] Result<Code> code_for(const JobSpec& spec) const;
  /// Makes a command that starts in `folder` run the copy.
  void apply_to(Command& command, Environment& environment, const std::string& folder) const;
  /// Undoes that for a job which such a command submits, since the snapshot may be removed before it runs.
  static void drop_from(Environment& environment);

  /// A shell's script that can be run from its copy.
  struct ShellScript {
    /// Where the command names it, and its name in the snapshot.
    size_t place = 0;
    std::string name;
    /// From its first line, if the command names no shell.
    std::vector<std::string> shell;
  };
  [[nodiscard]] std::optional<ShellScript> shell_script_of(const std::vector<std::string>& arguments,
                                                           const std::string& folder) const;

 private:
  std::string folder_;
};

}  // namespace berth
