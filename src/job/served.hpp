#pragma once

#include <string_view>

#include "os/file.hpp"
#include "protocol/messages.hpp"

namespace berth {

/// `berth serve` sets this for the `berth run` of a server, to the port that the server is to listen on.
constexpr const char* kServedVariable = "BERTH_SERVED";
/// With this value instead, `berth run` only checks its options and its command.
constexpr std::string_view kServedCheckOnly = "check";

/// It starts with a letter, so that `berth logs` cannot take it for a job's number.
[[nodiscard]] bool is_server_name(std::string_view name);

/// What ties the `berth run` of a server to the `berth serve` that started it: a socket on its standard
/// input.
class ServeLink {
 public:
  /// Empty for any other `berth run`. The server inherits neither the variable nor the socket.
  [[nodiscard]] static std::optional<ServeLink> take_from_environment();

  /// Empty if nothing is to be started.
  [[nodiscard]] std::optional<std::uint16_t> port() const { return port_; }
  [[nodiscard]] int descriptor() const { return socket_.get(); }
  /// Passes on what the broker has said about the request. It never blocks.
  void tell(const BrokerMessage& message) const;
  /// Whether `berth serve` has said that the server answered.
  [[nodiscard]] bool became_ready() const;

 private:
  std::optional<std::uint16_t> port_;
  Fd socket_;
};

}  // namespace berth
