#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/names.hpp"

namespace berth {

/// In the order in which they are shown.
enum class Topic : std::uint8_t {
  install,
  config,
  driver,
  devices,
  processes,
  gpu,
  broker,
  gate,
  mps,
  queue,
  slurm
};

/// A problem stops jobs from running; a warning is something that can go wrong later.
enum class Level : std::uint8_t { ok, warning, problem };

constexpr auto names_of(Topic /*topic*/) {
  return names("install", "config", "driver", "devices", "processes", "gpu", "broker", "gate", "mps", "queue",
               "slurm");
}
constexpr auto names_of(Level /*level*/) { return names("ok", "warning", "problem"); }

struct Finding {
  Topic topic = Topic::install;
  Level level = Level::ok;
  std::string message;
  /// Empty only if all is well.
  std::string remedy;
  /// Text that berth did not write, such as a line of the config. It may hold a secret, so it is left out of
  /// the JSON.
  std::string quotation;
};

/// From one of berth's own messages, which read "cause; remedy". `remedy` is for one that names none.
[[nodiscard]] Finding finding_from(Topic topic, Level level, std::string_view message,
                                   std::string_view remedy);

}  // namespace berth
