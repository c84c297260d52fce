#pragma once

#include "os/event_loop.hpp"
#include "programs/serve/http_parser.hpp"

namespace berth {

/// Asks a starting server again and again, until it answers with something other than 503. An open port would
/// prove nothing: llama-server and Docker both open theirs long before the model is loaded.
class ReadyProbe {
 public:
  ReadyProbe(EventLoop& loop, std::uint16_t port, const std::string& path, Time now);

  void advance(Time now);
  [[nodiscard]] Time next_deadline() const { return next_try_; }
  [[nodiscard]] bool has_passed() const { return has_passed_; }

 private:
  void exchange();
  void try_later();

  EventLoop& loop_;
  std::uint16_t port_;
  std::string request_;
  Time began_;
  Time next_try_;
  bool has_passed_ = false;
  std::optional<EventLoop::Watch> socket_;
  std::string unsent_;
  std::unique_ptr<HttpParser> response_;
};

}  // namespace berth
