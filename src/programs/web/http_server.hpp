#pragma once

#include <map>

#include "os/event_loop.hpp"
#include "programs/web/http.hpp"

struct MHD_Daemon;

namespace berth {

/// libmicrohttpd on our event loop. It takes GET and HEAD with no body, one request a connection.
class HttpServer {
 public:
  /// Never used twice. One whose client has gone is ignored.
  using ExchangeId = std::uint64_t;
  /// Must lead to respond() or open_stream(), now or later.
  using Handler = std::function<void(ExchangeId, const HttpRequest&)>;

  static constexpr size_t kMaxConnections = 128;

  HttpServer(EventLoop& loop, Fd listener, std::string cookie_name, Handler handler);
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  HttpServer(HttpServer&&) = delete;
  HttpServer& operator=(HttpServer&&) = delete;
  ~HttpServer();

  void respond(ExchangeId id, HttpResponse response);
  /// Answers with server-sent events, for as long as the client keeps up with them.
  void open_stream(ExchangeId id);
  void push(ExchangeId id, SharedText text);
  [[nodiscard]] bool is_open(ExchangeId id) const { return exchanges_.contains(id); }

  /// Call it last in each turn: it sends what the turn has produced.
  void advance(Time now);
  [[nodiscard]] Time next_deadline(Time now) const;

 private:
  struct Exchange;
  struct Callbacks;

  [[nodiscard]] Exchange* find(ExchangeId id);
  void make_room();

  std::string cookie_name_;
  Handler handler_;
  /// Oldest first.
  std::map<ExchangeId, std::unique_ptr<Exchange>> exchanges_;
  ExchangeId next_id_ = 1;
  bool has_closed_one_ = false;
  MHD_Daemon* daemon_ = nullptr;
  std::optional<EventLoop::Watch> watch_;
};

}  // namespace berth
