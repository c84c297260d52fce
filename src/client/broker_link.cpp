#include "client/broker_link.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>

#include "base/text.hpp"
#include "os/clock.hpp"
#include "os/socket.hpp"
#include "os/users.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

// Far above the status of a full queue.
constexpr size_t kMaxReplyBytes = 512U << 20U;

Failure connection_lost() {
  return fail(ErrorCode::unavailable,
              "the broker closed the connection; try again, and see its log if this repeats");
}

bool is_raised(int interrupt) { return interrupt >= 0 && wait_readable(interrupt, kLongAgo); }

// A broker can end our jobs and choose their devices, so it must be ours, root's, or the one that the owner
// of a guarded folder put there.
Result<> check_trust(const Paths& paths, int socket) {
  const auto broker = peer_of(socket);
  if (!broker) return system_failure("tell who runs the broker");
  if (broker->uid == geteuid() || broker->uid == 0) return {};
  struct stat folder {};
  const bool guarded = stat(paths.socket.substr(0, paths.socket.rfind('/') + 1).c_str(), &folder) == 0 &&
                       (folder.st_mode & S_IWOTH) == 0 &&
                       (folder.st_uid == broker->uid || folder.st_uid == 0);
  if (guarded && paths.scope != Paths::Scope::user) return {};
  return fail(ErrorCode::denied,
              "the broker at {} is run by {}, who should not own it; have it removed, or set BERTH_HOME",
              quote(paths.socket), user_in_words(broker->uid));
}

}  // namespace

Failure broker_was_stopped() {
  return fail(ErrorCode::closed, "the broker was stopped; run the command again");
}

Failure wait_was_stopped() { return fail(ErrorCode::cancelled, "the wait was stopped"); }

Failure broker_is_stuck(Duration waited) {
  return fail(ErrorCode::unavailable,
              "the broker has not answered in {}; if it is stopped or stuck, kill it: leases survive that",
              format_duration(waited));
}

Result<std::optional<BrokerLink>> BrokerLink::try_connect(const Paths& paths) {
  Fd socket = connect_to(paths.socket);
  if (!socket) {
    if (errno == ENOENT || errno == ENOTDIR || errno == ECONNREFUSED || errno == EAGAIN) return std::nullopt;
    const ErrorCode code = errno == EACCES ? ErrorCode::denied : ErrorCode::system;
    const std::string cause = errno_text(errno);
    return fail(code, "cannot reach the broker at {}: {}; check the path and who owns it",
                quote(paths.socket), cause);
  }
  if (auto trusted = check_trust(paths, socket.get()); !trusted) return fail(std::move(trusted.error()));
  return BrokerLink(std::move(socket));
}

bool BrokerLink::flush() {
  while (!output_.empty()) {
    const ssize_t count = ::send(socket_.get(), output_.data(), output_.size(), MSG_NOSIGNAL);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0 && errno == EAGAIN) break;
    output_.erase(0, count < 0 ? output_.size() : static_cast<size_t>(count));
    if (count < 0) return false;
  }
  return true;
}

void BrokerLink::post(const ClientMessage& message) {
  output_ += encode(message);
  flush();
}

Result<> BrokerLink::send(const ClientMessage& message) {
  output_ += encode(message);
  while (flush()) {
    if (output_.empty()) return {};
    pollfd wanted{socket_.get(), POLLOUT, 0};
    if (poll(&wanted, 1, kBrokerTimeout / 1ms) == 0) return broker_is_stuck();
  }
  return connection_lost();
}

Result<std::optional<BrokerMessage>> BrokerLink::receive(Time deadline, int interrupt) {
  for (;;) {
    if (const auto line = input_.next_line()) {
      last_line_ = *line;
      auto message = decode_broker_message(*line);
      if (!message)
        return fail(ErrorCode::invalid, "the broker's answer cannot be read: {}", message.error().message);
      return std::move(*message);
    }
    if (input_.pending() > kMaxReplyBytes) return connection_lost();
    if (!wait_readable(socket_.get(), deadline, interrupt)) {
      if (is_raised(interrupt)) return wait_was_stopped();
      return std::nullopt;
    }
    lost_ = input_.fill_from(socket_.get()) == LineBuffer::Fill::ended;
    if (lost_) return connection_lost();
  }
}

Result<BrokerMessage> BrokerLink::exchange(const ClientMessage& message, size_t reply_index) {
  tell(message);
  for (const Time deadline = monotonic_now() + kBrokerTimeout;;) {
    auto reply = receive(deadline);
    if (!reply) return fail(std::move(reply.error()));
    if (!*reply) return broker_is_stuck();
    if (auto* refused = std::get_if<Refused>(&**reply)) return fail(std::move(refused->error));
    if ((*reply)->index() == reply_index) return std::move(**reply);
  }
}

}  // namespace berth
