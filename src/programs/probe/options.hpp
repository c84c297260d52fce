#pragma once

#include <span>

#include "base/units.hpp"

namespace berth {

/// The same for the Linux probe and the Windows one.
struct ProbeOptions {
  Duration interval = std::chrono::seconds(15);
  /// Empty for the first GPU.
  std::string device;
  bool once = false;
  /// What to print instead of samples: the help or the version.
  std::string text;
};

/// From the words after the program's name, else from the environment.
[[nodiscard]] Result<ProbeOptions> read_probe_options(std::span<char* const> words);

}  // namespace berth
