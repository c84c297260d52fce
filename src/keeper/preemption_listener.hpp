#pragma once

#include <map>

#include "client/broker_session.hpp"

namespace berth {

/// Hears of preemptions in the place of keepers that have been killed. It never blocks, and starts no broker.
class PreemptionListener {
 public:
  explicit PreemptionListener(Paths paths) : session_(std::move(paths), BrokerSession::Starts::never) {}

  /// Call it again and again. Returns the order for the job with this token, once the broker has sent one.
  [[nodiscard]] std::optional<Terminate> order_for(Token token, Time now);

 private:
  BrokerSession session_;
  /// The jobs that this connection has asked about.
  std::map<Token, std::optional<Terminate>> orders_;
};

}  // namespace berth
