#include "queue/runner/runner_server.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>

#include "os/socket.hpp"
#include "queue/fields.hpp"

namespace berth {
namespace {

constexpr size_t kMaxClients = 512;
constexpr int kLeftForJobs = 24;

}  // namespace

RunnerServer::RunnerServer(EventLoop& loop, Fd listener)
    : loop_(loop), listener_(std::in_place, loop, std::move(listener), [this] { accept_client(); }) {}

void RunnerServer::listen_with(Fd listener) {
  listener_.emplace(loop_, std::move(listener), [this] { accept_client(); });
}

void RunnerServer::accept_client() {
  Fd socket(accept4(listener_->descriptor(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  const auto peer = socket ? peer_of(socket.get()) : std::nullopt;
  if (!peer || peer->uid != geteuid()) return;
  const ClientId client = next_client_++;
  connections_[client].watch.emplace(loop_, std::move(socket), [this, client] { on_ready(client); });
  if (connections_.size() <= kMaxClients &&
      !is_among_last_descriptors(connections_[client].watch->descriptor(), kLeftForJobs))
    return on_ready(client);
  send(client,
       Error{ErrorCode::queue_full,
             "your runner has too many clients; end some `berth wait` or `berth logs -f`, and try again"});
  connections_.erase(client);
}

void RunnerServer::on_ready(ClientId client) {
  Connection& connection = connections_.at(client);
  if (!connection.output.empty()) return write_output(client);
  if (!connection.input.fill_from(connection.watch->descriptor())) {
    connections_.erase(client);
    return;
  }
  const auto payload = connection.input.next();
  if (!payload) return;
  auto request = unpack<Versioned<RunnerRequest>>(*payload);
  if (request && request->version == BERTH_VERSION)
    return requests_.push_back({client, std::move(request->message)});
  send(client,
       Error{ErrorCode::invalid, "your runner cannot read the request, as it is of berth " BERTH_VERSION
                                 "; use that version, or after a downgrade run `berth runner stop`"});
}

std::optional<RunnerServer::Incoming> RunnerServer::next_request() {
  if (requests_.empty()) return std::nullopt;
  Incoming incoming = std::move(requests_.front());
  requests_.pop_front();
  return incoming;
}

void RunnerServer::send(ClientId client, RunnerReply reply) {
  if (!is_connected(client)) return;
  connections_.at(client).output += frame(pack(Versioned<RunnerReply>{std::move(reply), BERTH_VERSION}));
  write_output(client);
}

void RunnerServer::write_output(ClientId client) {
  Connection& connection = connections_.at(client);
  std::string& output = connection.output;
  const ssize_t count = ::send(connection.watch->descriptor(), output.data(), output.size(), MSG_NOSIGNAL);
  if (count < 0 && errno != EAGAIN && errno != EINTR) {
    connections_.erase(client);
    return;
  }
  output.erase(0, static_cast<size_t>(std::max<ssize_t>(count, 0)));
  connection.watch->wait_for(output.empty(), !output.empty());
}

}  // namespace berth
