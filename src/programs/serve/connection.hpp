#pragma once

#include <variant>

#include "programs/serve/frame_scanner.hpp"
#include "programs/serve/model_finder.hpp"
#include "programs/serve/relay.hpp"
#include "programs/serve/router.hpp"
#include "programs/serve/spool.hpp"

namespace berth {

/// One client's connection. It reads requests one at a time, finds each one's server, and moves the bytes.
/// It reads from one side only while the other side has taken all so far, which bounds its memory.
class Connection {
 public:
  /// `address` is the one that the client came to, as the settings give it.
  Connection(EventLoop& loop, Fd socket, Address address, Router& router, SpoolSpace& spool_space);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  Connection(Connection&&) = delete;
  Connection& operator=(Connection&&) = delete;
  ~Connection() { close(); }

  [[nodiscard]] bool is_closed() const { return !client_; }
  /// It has no request, and nothing left to send.
  [[nodiscard]] bool is_idle() const;
  /// Gives up on a client that has stalled.
  void check_patience(Time now);

 private:
  enum class Step : std::uint8_t {
    reading_head,
    /// The body is read, and spooled, until it names its model.
    finding_model,
    /// The request has a Visit, and waits for what its server says.
    waiting,
    passing,
    /// The last answer is sent, and the client's bytes are thrown away. Closing on those would lose the
    /// answer.
    closing,
  };

  /// All that belongs to one request.
  struct Exchange {
    explicit Exchange(SpoolSpace& space);

    std::unique_ptr<HttpParser> parser;
    bool has_begun = false;
    HttpHead head;
    Bytes body_bytes = 0;
    std::optional<ModelFinder> finder;
    Spool spool;
    std::shared_ptr<Visit> visit;
    std::optional<Relay> relay;
    FrameScanner frames_from_client;
    FrameScanner frames_from_server;
  };

  void on_client_ready();
  void on_server_ready();
  void proceed();
  [[nodiscard]] bool wants_input() const;
  void read_head();
  [[nodiscard]] std::optional<Answer> check_framing() const;
  [[nodiscard]] std::optional<std::string> take_body();
  void find_model();
  void follow(Route route);
  void admit(std::uint16_t port);
  void pass_request();
  void follow_relay();
  void note_frames(FrameScanner& frames, std::string_view bytes);
  void answer(Answer answer);
  void end_exchange(bool keeps_alive);
  void close();

  EventLoop& loop_;
  Address address_;
  Router& router_;
  SpoolSpace& spool_space_;
  std::optional<EventLoop::Watch> client_;
  std::string from_client_;
  std::string to_client_;
  Step step_ = Step::reading_head;
  std::unique_ptr<Exchange> exchange_;
  /// When the client last did what berth was waiting for.
  Time last_progress_;
};

}  // namespace berth
