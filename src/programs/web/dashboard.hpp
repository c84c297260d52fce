#pragma once

#include "programs/web/access.hpp"
#include "programs/web/live.hpp"
#include "programs/web/relay.hpp"

namespace berth {

/// Everything that `berth web` serves, by path.
class Dashboard {
 public:
  Dashboard(EventLoop& loop, Fd listener, const Address& address, Access access);

  void advance(Time now);
  [[nodiscard]] Time next_deadline(Time now) const;

 private:
  void route(HttpServer::ExchangeId id, const HttpRequest& request);

  Access access_;
  std::string cookie_name_;
  HttpServer server_;
  OwnQueue own_queue_;
  Live live_;
  Relay status_;
  Relay gate_;
  Relay metrics_;
};

}  // namespace berth
