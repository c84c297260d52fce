#pragma once

#include <string>
#include <vector>

#include "base/result.hpp"
#include "os/environment.hpp"
#include "os/file.hpp"
#include "os/paths.hpp"

namespace berth {

/// One of NVIDIA's libraries, and the cap's library that stands in front of it.
struct WrappedLibrary {
  /// NVIDIA's name for it, without the `.1`.
  const char* name;
  /// The name under which the cap's library needs the real one.
  const char* real_name;
  std::string own_file;
  std::string real_file;
};

/// The libraries that make up a job's cap. The first is CUDA's.
class CapLibraries {
 public:
  /// `environment` is what the job would have without berth. Only a strict cap stands in front of NVML.
  [[nodiscard]] static Result<CapLibraries> find(const Environment& environment, bool with_nvml);

  [[nodiscard]] const std::vector<WrappedLibrary>& all() const { return libraries_; }
  /// user_runtime_folder(), as it was when they were found.
  [[nodiscard]] const std::string& runtime_folder() const { return runtime_folder_; }
  /// The folder of links to them, which all this user's jobs with the same libraries share.
  [[nodiscard]] std::string shared_folder() const;
  /// Makes that folder, unless it is there and whole, and returns a lock on it.
  [[nodiscard]] Result<Fd> link() const;
  /// Fills a folder that a container can mount. It has copies of the cap's libraries, and an empty file in
  /// the place of each real one, over which that has to be mounted.
  [[nodiscard]] Result<> copy_into(const std::string& folder) const;

 private:
  std::vector<WrappedLibrary> libraries_;
  std::string runtime_folder_ = user_runtime_folder();
};

}  // namespace berth
