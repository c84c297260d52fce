#pragma once

#include <functional>

#include "programs/serve/answer.hpp"
#include "programs/serve/request_rules.hpp"

namespace berth {

/// One request's dealings with its server. Its connection and the server share this, so that either may go
/// first. The server calls the two functions only from its own advance(), never from inside a handler.
struct Visit {
  enum class Stage : std::uint8_t {
    held,
    under_way,
    /// It has become a WebSocket, which counts as under way only until `busy_until`.
    open_socket,
    /// The server did not take the connection. Nothing has been sent, so the request can be held again.
    refused,
    /// The server hung up without an answer. If it is dying, its log will soon say why.
    dropped,
    /// Its connection wants nothing more.
    over,
  };

  Purpose purpose = Purpose::work;
  Stage stage = Stage::held;
  Time arrived;
  Time busy_until = kLongAgo;
  Time dropped_at = kNever;
  /// It may be sent to the server, which listens on this port.
  std::function<void(std::uint16_t)> admit;
  /// It is over. The client gets this answer, unless it has had a part of the server's.
  std::function<void(const Answer&)> turn_away;
};

}  // namespace berth
