#pragma once

#include "os/file.hpp"

namespace berth {

/// Begins to connect to a port of 127.0.0.1. A refusal shows at the first send. On failure errno says why.
[[nodiscard]] Fd connect_to_loopback(std::uint16_t port);
/// Empty if nobody waits, or on failure. errno says which.
[[nodiscard]] bool is_listened_on(std::uint16_t port);
[[nodiscard]] Fd accept_client(int listener);

enum class Flow : std::uint8_t { moved, blocked, ended };
/// Appends what one read gives, which is at most 64 KiB.
Flow receive_into(int socket, std::string& bytes);
/// Removes from `bytes` what the socket has taken.
Flow send_from(int socket, std::string& bytes);
/// Whether the other end has closed, although what it sent before may still be unread.
[[nodiscard]] bool has_peer_closed(int socket);
/// Whether the connection has been reset, which the event loop reports whatever it is asked for.
[[nodiscard]] bool is_broken(int socket);

}  // namespace berth
