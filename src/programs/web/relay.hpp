#pragma once

#include "programs/web/http_server.hpp"
#include "ui/broker_line.hpp"

namespace berth {

/// An endpoint that asks the broker. Each request gets an answer that is newer than itself; requests that
/// wait together share one, so that no number of them can keep the broker busy.
class Relay {
 public:
  using Render = HttpResponse (*)(Result<BrokerMessage>);

  Relay(EventLoop& loop, HttpServer& server, ClientMessage question, Render render)
      : server_(server), line_(loop), question_(std::move(question)), render_(render) {}

  void serve(HttpServer::ExchangeId id);
  void advance(Time now);
  [[nodiscard]] Time next_deadline() const;

 private:
  HttpServer& server_;
  BrokerLine line_;
  ClientMessage question_;
  Render render_;
  std::vector<HttpServer::ExchangeId> waiting_;
  Time rested_ = kLongAgo;
};

}  // namespace berth
