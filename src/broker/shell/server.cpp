#include "broker/shell/server.hpp"

#include <sys/resource.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>

#include "os/clock.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

// Left for the store, the driver, /proc and pidfds: a failed open must never pass for a dead process.
constexpr size_t kSpareDescriptors = 256;
constexpr size_t kMaxConnections = 65'536;
// A client that has this much unread, or takes nothing for this long, is not reading.
constexpr size_t kMaxBacklogBytes = 8U << 20U;
constexpr Duration kMaxStall = 5s;
// Past this in all, no connection may buffer more than an ordinary message.
constexpr size_t kMaxBufferedBytes = 256U << 20U;
constexpr size_t kOrdinaryBytes = 16U << 10U;

size_t connection_limit() {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  return std::min<size_t>(files.rlim_cur - std::min<size_t>(kSpareDescriptors, files.rlim_cur / 2),
                          kMaxConnections);
}

}  // namespace

Server::Server(EventLoop& loop, Fd listener, Handlers handlers)
    : loop_(loop),
      handlers_(std::move(handlers)),
      listener_(loop, std::move(listener), [this] { accept_clients(); }),
      max_connections_(connection_limit()) {}

// One a turn, so that a flood of connections takes its turn with everything else.
void Server::accept_clients() {
  Fd socket(accept4(listener_.descriptor(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  const auto peer = socket ? peer_of(socket.get()) : std::nullopt;
  if (!peer) return;
  const bool is_guest = peer->uid != geteuid() && peer->uid != 0;
  const size_t limit = is_guest ? max_connections_ / 4 : max_connections_;
  if (connections_.size() >= max_connections_ || connections_of_[peer->uid] >= limit) {
    const std::string line =
        encode(Refused{0, {ErrorCode::queue_full, "the broker has too many connections; try again later"}});
    ::send(socket.get(), line.data(), line.size(), MSG_NOSIGNAL);
    return;
  }
  const ClientId id = next_client_++;
  Connection& connection = connections_[id];
  connection.client = {id, *peer, read_process(peer->pid).value_or(Process{}).id};
  connection.watch.emplace(loop_, std::move(socket), [this, id] { on_ready(id); });
  ++connections_of_[peer->uid];
}

void Server::on_ready(ClientId client) {
  Connection& connection = connections_.at(client);
  if (connection.doomed) return;
  LineBuffer& input = connection.input;
  buffered_bytes_ -= input.pending();
  const bool ended = input.fill_from(connection.watch->descriptor()) == LineBuffer::Fill::ended;
  bool too_long = false;
  while (!connection.doomed && !too_long) {
    const auto line = input.next_line();
    if (!line) break;
    too_long = line->size() > kMaxMessageBytes;
    if (too_long || line->empty()) continue;
    if (auto message = decode_client_message(*line)) {
      handlers_.on_message(connection.client, std::move(*message));
    } else if (message.error().code == ErrorCode::not_found) {
      // A client of another version keeps its other requests when one op is not known here.
      send(client, Refused{0, {ErrorCode::invalid, std::move(message.error().message)}});
    } else {
      refuse_and_drop(connection, std::move(message.error()));
    }
  }
  buffered_bytes_ += input.pending();
  if (too_long || input.pending() > kMaxMessageBytes) {
    refuse_and_drop(connection,
                    {ErrorCode::invalid, "the message is over 1 MiB; send one short JSON object a line"});
  } else if (buffered_bytes_ > kMaxBufferedBytes && input.pending() > kOrdinaryBytes) {
    refuse_and_drop(connection, {ErrorCode::queue_full, "the broker has too much buffered; try again later"});
  } else if (ended) {
    // At once, not at the flush: nothing must be granted to a waiter that has gone.
    write_output(connection, monotonic_now());
    drop(client);
  }
}

void Server::refuse_and_drop(Connection& connection, Error error) {
  send(connection.client.id, Refused{0, std::move(error)});
  connection.doomed = true;
}

void Server::send_line(ClientId client, std::string_view line) {
  const auto found = connections_.find(client);
  if (found == connections_.end() || found->second.doomed) return;
  Connection& connection = found->second;
  if (backlogged_.insert(client).second) connection.progressed = monotonic_now();
  const size_t limit = buffered_bytes_ > kMaxBufferedBytes ? kOrdinaryBytes : kMaxBacklogBytes;
  connection.doomed = connection.output.size() > limit;
  if (connection.doomed) return;
  connection.output += line;
  buffered_bytes_ += line.size();
}

void Server::be_patient_with(ClientId client) { connections_.at(client).may_stall = true; }

bool Server::has_unread(ClientId client) const {
  return connections_.at(client).output.size() > kOrdinaryBytes;
}

bool Server::is_congested() const { return buffered_bytes_ > kMaxBufferedBytes / 4; }

bool Server::write_output(Connection& connection, Time now) {
  std::string& output = connection.output;
  if (output.empty()) return !connection.doomed;
  const ssize_t count = ::send(connection.watch->descriptor(), output.data(), output.size(), MSG_NOSIGNAL);
  // A client that has hung up may have sent a last message, which is read before it is dropped.
  const bool hung_up = count < 0 && errno != EAGAIN && errno != EINTR;
  if (count > 0 || hung_up) {
    const size_t done = hung_up ? output.size() : static_cast<size_t>(count);
    output.erase(0, done);
    buffered_bytes_ -= done;
    connection.progressed = now;
  }
  if (output.empty() && output.capacity() > kOrdinaryBytes) output.shrink_to_fit();
  return !connection.doomed && (connection.may_stall || now - connection.progressed < kMaxStall);
}

bool Server::flush(Time now) {
  std::vector<ClientId> finished;
  std::erase_if(backlogged_, [&](ClientId client) {
    Connection& connection = connections_.at(client);
    if (!write_output(connection, now)) finished.push_back(client);
    connection.watch->wait_for(true, !connection.output.empty());
    return connection.output.empty();
  });
  for (const ClientId client : finished) drop(client);
  return !finished.empty();
}

Time Server::next_deadline() const {
  Time deadline = kNever;
  for (const ClientId client : backlogged_) {
    const Connection& connection = connections_.at(client);
    if (!connection.may_stall) deadline = std::min(deadline, connection.progressed + kMaxStall);
  }
  return deadline;
}

void Server::drop(ClientId client) {
  const Connection& connection = connections_.at(client);
  buffered_bytes_ -= connection.input.pending() + connection.output.size();
  --connections_of_[connection.client.peer.uid];
  backlogged_.erase(client);
  connections_.erase(client);
  handlers_.on_close(client);
}

bool Server::is_in_group(ClientId client, gid_t group) const {
  return peer_is_in_group(connections_.at(client).watch->descriptor(), group);
}

}  // namespace berth
