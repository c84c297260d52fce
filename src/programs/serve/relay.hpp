#pragma once

#include "os/event_loop.hpp"
#include "programs/serve/http_parser.hpp"

namespace berth {

/// The connection to a server that carries one request and its response. It is never used for a second
/// request: the server might be closing it just then, and a POST cannot be sent again.
class Relay {
 public:
  enum class State : std::uint8_t {
    /// The server has taken no byte yet.
    connecting,
    awaiting_response,
    in_response,
    /// The server has switched to another protocol, and all bytes now pass both ways.
    tunnel,
    done,
    /// These three are the ends of the first three states when the server hangs up, or sends nonsense.
    refused,
    dropped,
    cut,
  };

  /// The loop calls `on_ready`, which is to call send() and receive().
  Relay(EventLoop& loop, Fd socket, const HttpHead& request, EventLoop::Handler on_ready);

  [[nodiscard]] State state() const { return state_; }
  /// Whether the response lets the client's connection carry another request.
  [[nodiscard]] bool keeps_alive() const { return keeps_alive_; }

  /// The head of the request goes first, and then this. Returns whether the server can take more at once.
  bool send();
  std::string body_to_send;
  [[nodiscard]] bool has_sent_all() const { return head_to_send_.empty() && body_to_send.empty(); }
  /// Appends the next bytes of the response, unless `to_client` still has some.
  /// Returns how many of them came through a tunnel, which are the last.
  size_t receive(std::string& to_client);
  void wait_for_server(bool client_can_take_more);

 private:
  size_t pass_on(std::string_view bytes, std::string& to_client);
  void end_head(std::string& to_client);
  void note_hang_up();

  EventLoop::Watch socket_;
  State state_ = State::connecting;
  std::string head_to_send_;
  bool answers_head_;
  /// The server has stopped reading. It may still have answered.
  bool is_deaf_ = false;
  std::unique_ptr<HttpParser> response_;
  /// It is held back until it is whole, so that berth can still answer in its place.
  std::string response_head_;
  bool keeps_alive_ = false;
};

}  // namespace berth
