#pragma once

#include <list>

#include "programs/serve/broker_report.hpp"
#include "programs/serve/connection.hpp"

namespace berth {

constexpr size_t kMaxConnections = 2048;

/// All of `berth serve` that runs on the loop: the addresses, the clients' connections and the servers.
class Gateway {
 public:
  explicit Gateway(EventLoop& loop);

  /// If a new address cannot be had, nothing changes. No connection is closed.
  [[nodiscard]] Result<> apply(ServeSettings settings);
  /// Takes no more requests, and stops each server once it has finished those under way, or `at_once`.
  void shut_down(bool at_once);
  [[nodiscard]] bool is_finished();

  void reap_children(Time now);
  /// To be called after each turn of the loop. Returns when it is next due.
  [[nodiscard]] Time advance(Time now);

 private:
  struct Listener {
    /// As the settings give it, so its port may be zero.
    Address address;
    Address bound;
    std::optional<EventLoop::Watch> socket;
  };

  [[nodiscard]] Result<> open(Listener& listener);
  /// Undoes the closing of listeners for an edit that has then failed.
  void reopen_listeners();
  void accept_from(Listener& listener);
  void announce(const Listener& listener) const;

  EventLoop& loop_;
  SpoolSpace spool_space_;
  Router router_;
  BrokerReport broker_;
  std::list<Listener> listeners_;
  std::list<Connection> connections_;
  Time next_sweep_ = kLongAgo;
};

}  // namespace berth
