#include "programs/serve/tcp.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>

namespace berth {
namespace {

void set_socket_option(const Fd& socket, int level, int name, int value) {
  setsockopt(socket.get(), level, name, &value, sizeof value);
}

bool has_poll_event(int socket, short events) {
  pollfd asked{socket, events, 0};
  return poll(&asked, 1, 0) > 0;
}

}  // namespace

Fd connect_to_loopback(std::uint16_t port) {
  Fd connection(socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!connection) return connection;
  set_socket_option(connection, IPPROTO_TCP, TCP_NODELAY, 1);
  const sockaddr_in address{
      .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  if (connect(connection.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 &&
      errno != EINPROGRESS)
    connection.reset();
  return connection;
}

bool is_listened_on(std::uint16_t port) {
  const Fd trial = connect_to_loopback(port);
  // On loopback, the kernel has refused or accepted by the time that connect() returns.
  return trial && !is_broken(trial.get());
}

Fd accept_client(int listener) {
  Fd connection(accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!connection) return connection;
  // Without this, the kernel holds a stream's small chunks back.
  set_socket_option(connection, IPPROTO_TCP, TCP_NODELAY, 1);
  // A client whose machine has gone to sleep is noticed within two minutes, so it cannot keep a server busy.
  set_socket_option(connection, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_socket_option(connection, IPPROTO_TCP, TCP_KEEPIDLE, 60);
  set_socket_option(connection, IPPROTO_TCP, TCP_KEEPINTVL, 15);
  set_socket_option(connection, IPPROTO_TCP, TCP_KEEPCNT, 4);
  return connection;
}

Flow receive_into(int socket, std::string& bytes) {
  std::array<char, 64U << 10U> block;  // NOLINT(*-member-init): filled by recv
  const ssize_t count = recv(socket, block.data(), block.size(), 0);
  if (count <= 0) return count < 0 && errno == EAGAIN ? Flow::blocked : Flow::ended;
  bytes.append(block.data(), static_cast<size_t>(count));
  return Flow::moved;
}

Flow send_from(int socket, std::string& bytes) {
  if (bytes.empty()) return Flow::blocked;
  const ssize_t count = send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL);
  if (count < 0) return errno == EAGAIN ? Flow::blocked : Flow::ended;
  bytes.erase(0, static_cast<size_t>(count));
  return Flow::moved;
}

bool has_peer_closed(int socket) { return has_poll_event(socket, POLLRDHUP); }

bool is_broken(int socket) { return has_poll_event(socket, 0); }

}  // namespace berth
