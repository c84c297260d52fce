#pragma once

#include "config/config.hpp"
#include "os/paths.hpp"

namespace berth {

/// The user's own config, which says what their runner does whichever broker it uses.
class OwnConfig {
 public:
  OwnConfig() { reload(); }

  /// Reads the file again if it has changed. While it has an error, the last good config stands.
  void reload();
  [[nodiscard]] const Config& get() const { return config_; }

 private:
  std::string path_ = own_paths().config;
  std::string text_;
  Config config_;
};

}  // namespace berth
