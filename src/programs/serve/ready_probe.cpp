#include "programs/serve/ready_probe.hpp"

#include <algorithm>

#include "os/clock.hpp"
#include "programs/serve/tcp.hpp"

namespace berth {

using namespace std::chrono_literals;

ReadyProbe::ReadyProbe(EventLoop& loop, std::uint16_t port, const std::string& path, Time now)
    : loop_(loop),
      port_(port),
      request_(
          formatted("GET {} HTTP/1.1\r\nHost: 127.0.0.1:{}\r\nUser-Agent: berth\r\nConnection: close\r\n\r\n",
                    path, port)),
      began_(now),
      next_try_(now) {}

void ReadyProbe::advance(Time now) {
  // uvicorn lets the connection wait while it loads, so a try is given up only after a long time.
  constexpr Duration kPatience = 10s;
  if (now < next_try_) return;
  Fd connection = connect_to_loopback(port_);
  if (!connection) return try_later();
  next_try_ = now + kPatience;
  unsent_ = request_;
  response_ = HttpParser::for_response(false);
  socket_.emplace(loop_, std::move(connection), [this] { exchange(); });
  exchange();
}

void ReadyProbe::exchange() {
  std::string bytes;
  if (send_from(socket_->descriptor(), unsent_) == Flow::ended ||
      receive_into(socket_->descriptor(), bytes) == Flow::ended || !response_->feed(bytes))
    return try_later();
  if (!response_->has_head()) return socket_->wait_for(true, !unsent_.empty());
  has_passed_ = response_->head().status != 503;
  try_later();
}

// The pause grows with the time that the start has taken, so a slow server's log is not flooded.
void ReadyProbe::try_later() {
  socket_.reset();
  const Time now = monotonic_now();
  next_try_ = has_passed_ ? kNever : now + std::clamp<Duration>((now - began_) / 20, 2ms, 25ms);
}

}  // namespace berth
