#pragma once

#include <deque>
#include <map>

#include "os/event_loop.hpp"
#include "queue/frames.hpp"
#include "queue/messages.hpp"

namespace berth {

/// The runner's connections, all of them its own user's. A client has one request at a time: nothing more is
/// read from it until it has taken its reply.
class RunnerServer {
 public:
  using ClientId = std::uint64_t;
  struct Incoming {
    ClientId client = 0;
    RunnerRequest request;
  };

  RunnerServer(EventLoop& loop, Fd listener);
  /// For a socket that was removed. The clients that it has stay.
  void listen_with(Fd listener);

  [[nodiscard]] std::optional<Incoming> next_request();
  /// A client that has gone is ignored.
  void send(ClientId client, RunnerReply reply);
  [[nodiscard]] bool is_connected(ClientId client) const { return connections_.contains(client); }
  /// It has yet to read what it was last sent.
  [[nodiscard]] bool is_behind(ClientId client) const { return !connections_.at(client).output.empty(); }
  [[nodiscard]] bool has_clients() const { return !connections_.empty(); }

 private:
  struct Connection {
    std::optional<EventLoop::Watch> watch;
    FrameReader input;
    std::string output;
  };

  void accept_client();
  void on_ready(ClientId client);
  void write_output(ClientId client);

  EventLoop& loop_;
  std::optional<EventLoop::Watch> listener_;
  ClientId next_client_ = 1;
  std::map<ClientId, Connection> connections_;
  std::deque<Incoming> requests_;
};

}  // namespace berth
