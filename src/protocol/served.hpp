#pragma once

#include <string>

#include "base/names.hpp"
#include "base/units.hpp"
#include "os/mark.hpp"

namespace berth {

// What `berth serve` and the broker tell each other about a server.

enum class ServerState : std::uint8_t {
  stopped,
  /// It waits for its lease, or has it and does not answer yet.
  starting,
  busy,
  idle,
};
constexpr auto names_of(ServerState /*state*/) { return names("stopped", "starting", "busy", "idle"); }

enum class ServerOrder : std::uint8_t {
  run,
  /// It finishes the requests that it has, and new ones are held. A `run` takes this back.
  drain,
  /// The same, and then it is stopped. Nothing takes this back.
  stop,
};
constexpr auto names_of(ServerOrder /*order*/) { return names("run", "drain", "stop"); }

/// These serve only the views.
struct ServerCounts {
  std::uint64_t under_way = 0;
  std::uint64_t held = 0;
  /// These two count from the start of `berth serve`.
  std::uint64_t requests = 0;
  std::uint64_t starts = 0;

  bool operator==(const ServerCounts&) const = default;
};

struct ServerFacts {
  std::string name;
  ServerState state = ServerState::stopped;
  /// That of its lease, or zero while it has none.
  Token token = 0;
  /// The order that it is following.
  ServerOrder order = ServerOrder::run;
  /// For an idle server: when its last request ended. One that is starting has this too, once all the
  /// requests that wanted it have gone.
  Time idle_since;
  /// For this long after that, it comes before preemptible jobs.
  Duration keep{};
  /// From this time on it can be told to drain while it is busy.
  Time turn_ends;
  /// Its last start failed, or it died.
  bool has_failed = false;
  ServerCounts counts;

  [[nodiscard]] bool is_unwanted() const {
    return state == ServerState::idle || (state == ServerState::starting && idle_since != Time());
  }
  bool operator==(const ServerFacts&) const = default;
};

}  // namespace berth
