#pragma once

#include <string>
#include <vector>

#include "job/sizing.hpp"

namespace berth {

/// Names a command: the same folder and the same arguments.
using CommandKey = std::uint64_t;
[[nodiscard]] CommandKey command_key(std::string_view folder, const std::vector<std::string>& arguments);

/// The highest peak of each command that this user ran with `--vram auto`, a small file each. They are kept
/// with the home folder, not by host, so that the nodes of a cluster share them. They are only hints: one
/// that cannot be read or written costs a run on a whole device.
class LearnedPeaks {
 public:
  LearnedPeaks();

  [[nodiscard]] std::optional<Bytes> find(CommandKey command) const;
  /// True if that raised it.
  bool learn(CommandKey command, const Measurement& run);
  /// Returns how many there were.
  size_t forget_all();

 private:
  [[nodiscard]] std::string path_of(CommandKey command) const;
  void forget_oldest();

  std::string folder_;
};

}  // namespace berth
