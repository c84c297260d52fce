#pragma once

#include <string>
#include <vector>

namespace berth {

/// What a submitted job's script held when it was submitted. The job runs the file as it is at its start.
struct ScriptStamp {
  /// Empty if the command names no script.
  std::string path;
  std::uint64_t hash = 0;

  /// `folder` must be the current one.
  [[nodiscard]] static ScriptStamp of(const std::vector<std::string>& arguments, const std::string& folder);
  [[nodiscard]] bool has_changed() const;
};

}  // namespace berth
