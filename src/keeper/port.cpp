#include "keeper/port.hpp"

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/format.hpp"

namespace berth {
namespace {

// From 32768 on, the kernel hands ports to outgoing connections, one of which could take the job's.
constexpr int kFirstPort = 20'000;
constexpr int kPortCount = 32'768 - kFirstPort;
// Launchers that were started without --port take this one, and some take the next few too.
constexpr int kTorchDefaultPort = 29'500;
constexpr int kTorchDefaultPorts = 20;

template <typename Address>
bool bind_to(const Fd& socket, const Address& address) {
  return bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
}

// A name in the abstract namespace is shared by all users and brokers of the host, as ports are, and the
// kernel drops it with its last holder.
Fd claim_name_of(int port) {
  Fd claim(socket(AF_UNIX, SOCK_STREAM, 0));
  sockaddr_un address{.sun_family = AF_UNIX};
  formatted("berth-port-{}", port).copy(&address.sun_path[1], sizeof address.sun_path - 1);
  if (!bind_to(claim, address)) claim.reset();
  return claim;
}

bool is_unbound(int port) {
  const Fd trial(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  return bind_to(trial,
                 sockaddr_in{.sin_family = AF_INET, .sin_port = htons(static_cast<std::uint16_t>(port))});
}

}  // namespace

std::optional<Port> claim_free_port() {
  // Keepers start at different places, so that each usually succeeds at once.
  for (int step = 0; step < kPortCount; ++step) {
    const int port = kFirstPort + (getpid() + step) % kPortCount;
    if (port >= kTorchDefaultPort && port < kTorchDefaultPort + kTorchDefaultPorts) continue;
    Fd claim = claim_name_of(port);
    if (claim && is_unbound(port)) return Port{static_cast<std::uint16_t>(port), std::move(claim)};
  }
  return std::nullopt;
}

}  // namespace berth
