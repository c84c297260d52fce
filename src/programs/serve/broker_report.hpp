#pragma once

#include <list>

#include "client/broker_session.hpp"
#include "programs/serve/server.hpp"

namespace berth {

/// Keeps the broker told of every server's state, and brings the servers its orders. The broker decides which
/// server makes way, but only `berth serve` stops one, since only it knows that no request is under way.
class BrokerReport {
 public:
  BrokerReport(EventLoop& loop, std::list<Server>& servers);

  void advance(Time now);
  [[nodiscard]] Time next_deadline() const { return std::min(session_.next_deadline(), counts_due_); }

 private:
  void take_orders();

  std::list<Server>& servers_;
  BrokerSession session_;
  ServerReport sent_;
  /// When to send counts that have changed. They serve only the views, so they can wait.
  Time counts_due_ = kNever;
};

}  // namespace berth
