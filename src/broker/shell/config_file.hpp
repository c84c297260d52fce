#pragma once

#include <array>

#include "config/config.hpp"

namespace berth {

/// The config in force, which follows its file. A bad edit leaves the last good config in force.
class ConfigFile {
 public:
  /// A copy of the last good file is kept at `copy_path`, for a broker that must start while the file is bad.
  ConfigFile(std::string path, std::string copy_path);

  /// The config that was in force, if the file has changed and is good.
  std::optional<Config> reload();
  [[nodiscard]] const Config& config() const { return config_; }
  /// What is wrong with the file as it is now.
  [[nodiscard]] const std::optional<Error>& problem() const { return problem_; }

 private:
  using Stamp = std::array<std::int64_t, 4>;

  std::string path_;
  std::string copy_path_;
  std::optional<Stamp> stamp_;
  Config config_;
  std::optional<Error> problem_;
};

}  // namespace berth
