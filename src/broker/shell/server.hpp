#pragma once

#include <map>
#include <set>

#include "broker/host.hpp"
#include "os/event_loop.hpp"
#include "os/socket.hpp"
#include "protocol/line_buffer.hpp"
#include "protocol/lines.hpp"

namespace berth {

/// The broker's connections. It bounds what any one client can cost, and drops those that misbehave.
class Server {
 public:
  struct Handlers {
    std::function<void(const Client&, ClientMessage)> on_message;
    std::function<void(ClientId)> on_close;
  };

  Server(EventLoop& loop, Fd listener, Handlers handlers);

  /// Queued until flush(). A client that has gone is ignored.
  void send(ClientId client, const BrokerMessage& message) { send_line(client, encode(message)); }
  void send_line(ClientId client, std::string_view line);
  /// It asks for many things at once, so it is dropped only for the amount that it leaves unread.
  void be_patient_with(ClientId client);
  /// True if it dropped a client, and so called on_close.
  bool flush(Time now);
  [[nodiscard]] Time next_deadline() const;

  [[nodiscard]] bool is_in_group(ClientId client, gid_t group) const;
  [[nodiscard]] bool is_connected(ClientId client) const { return connections_.contains(client); }
  [[nodiscard]] bool has_unread(ClientId client) const;
  /// So much is buffered that no long answer should be added.
  [[nodiscard]] bool is_congested() const;
  [[nodiscard]] size_t connection_count() const { return connections_.size(); }

 private:
  struct Connection {
    Client client;
    std::optional<EventLoop::Watch> watch;
    LineBuffer input;
    std::string output;
    /// When it last took any of its output.
    Time progressed;
    /// It gets what it can take of its output at the next flush, and is then dropped.
    bool doomed = false;
    bool may_stall = false;
  };

  void accept_clients();
  void on_ready(ClientId client);
  void refuse_and_drop(Connection& connection, Error error);
  /// False if the connection is finished.
  bool write_output(Connection& connection, Time now);
  void drop(ClientId client);

  EventLoop& loop_;
  Handlers handlers_;
  EventLoop::Watch listener_;
  size_t max_connections_;
  ClientId next_client_ = 1;
  std::unordered_map<ClientId, Connection> connections_;
  std::map<uid_t, size_t> connections_of_;
  /// Those with output to write.
  std::set<ClientId> backlogged_;
  size_t buffered_bytes_ = 0;
};

}  // namespace berth
