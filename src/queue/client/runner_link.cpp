#include "queue/client/runner_link.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <thread>

#include "base/text.hpp"
#include "client/broker_link.hpp"
#include "os/clock.hpp"
#include "os/socket.hpp"
#include "queue/client/runner_start.hpp"
#include "queue/fields.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

// Time to store a million jobs on a slow disk.
constexpr Duration kRunnerTimeout = 2min;
// Runners in a row that may die before they answer.
constexpr int kMaxSilentRunners = 50;

Failure runner_is_stuck() {
  return fail(
      ErrorCode::unavailable,
      "your runner has not answered in {}; if berth-runner is stopped or stuck, kill it: jobs survive "
      "that, and `berth jobs` then shows whether this took effect",
      format_duration(kRunnerTimeout));
}

// False if it is stuck. If it has gone, the next read says so.
bool send_whole(int socket, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EAGAIN && errno != EINTR) break;
    pollfd wanted{socket, POLLOUT, 0};
    if (count < 0 && poll(&wanted, 1, kRunnerTimeout / 1ms) == 0) return false;
    bytes.remove_prefix(static_cast<size_t>(std::max<ssize_t>(count, 0)));
  }
  return true;
}

}  // namespace

Failure RunnerLink::unreadable() {
  return fail(ErrorCode::invalid,
              "your runner's answer cannot be read; run `berth runner stop`, and try again");
}

Result<bool> RunnerLink::try_connect() {
  input_ = {};
  socket_ = connect_to(paths_.socket);
  if (!socket_) {
    if (errno == ENOENT || errno == ENOTDIR || errno == ECONNREFUSED || errno == EAGAIN) return false;
    const std::string cause = errno_text(errno);
    return fail(ErrorCode::denied, "cannot reach a runner at {}: {}; set BERTH_HOME to a folder of your own",
                quote(paths_.socket), cause);
  }
  // It is about to be told this user's environment.
  if (const auto runner = peer_of(socket_.get()); runner && runner->uid == geteuid()) return true;
  socket_.reset();
  return fail(
      ErrorCode::denied,
      "the runner at {} is another user's; have it removed, or set BERTH_HOME to a folder of your own",
      quote(paths_.socket));
}

Result<> RunnerLink::connect() {
  const Time deadline = monotonic_now() + kRunnerTimeout;
  // A unit has been started once it is executed, which is a moment before it listens.
  std::optional<Time> unit_listens_by;
  for (Duration pause = 1ms; monotonic_now() < deadline; pause = std::min<Duration>(2 * pause, 100ms)) {
    const auto connected = try_connect();
    if (!connected || *connected) return connected.map([](bool) {});
    if (!unit_listens_by) unit_listens_by = start_runner_unit(paths_) ? monotonic_now() + 3s : kLongAgo;
    const auto started = monotonic_now() < *unit_listens_by ? false : start_runner(paths_, deadline);
    if (!started) return fail(started.error());
    if (!*started) std::this_thread::sleep_for(pause);
  }
  return runner_is_stuck();
}

Result<std::optional<RunnerReply>> RunnerLink::receive(Time deadline) {
  while (socket_) {
    if (const auto payload = input_.next()) {
      auto reply = unpack<Versioned<RunnerReply>>(*payload);
      if (!reply) return unreadable();
      runners_version_ = std::move(reply->version);
      return std::move(reply->message);
    }
    if (!wait_readable(socket_.get(), deadline)) break;
    if (!input_.fill_from(socket_.get())) socket_.reset();
  }
  return std::nullopt;
}

Result<RunnerReply> RunnerLink::send_last_request() {
  bool has_replaced_one = false;
  for (int silent = 0; silent < kMaxSilentRunners; ++silent) {
    if (auto connected = socket_ ? Result<>() : connect(); !connected)
      return fail(std::move(connected.error()));
    if (!send_whole(socket_.get(), last_request_)) return runner_is_stuck();
    auto reply = receive(monotonic_now() + kRunnerTimeout);
    if (!reply) return fail(std::move(reply.error()));
    if (!*reply && socket_) return runner_is_stuck();
    if (!*reply) continue;
    if (strverscmp(runners_version_.c_str(), BERTH_VERSION) >= 0) return std::move(**reply);
    if (std::exchange(has_replaced_one, true)) {
      return fail(ErrorCode::invalid,
                  "the berth-runner that starts here is older than this berth, " BERTH_VERSION
                  "; install them together, and check which one the unit berth-runner.service runs");
    }
    if (auto stopped = stop(); !stopped) return fail(std::move(stopped.error()));
  }
  return fail(ErrorCode::unavailable, "your runner keeps ending before it answers; see its log, {}",
              paths_.runner_log());
}

Result<RunnerReply> RunnerLink::exchange(RunnerRequest request) {
  last_request_ = frame(pack(Versioned<RunnerRequest>{std::move(request), BERTH_VERSION}));
  return send_last_request();
}

Result<std::optional<JobCount>> RunnerLink::next_count(Time deadline) {
  auto reply = receive(deadline);
  if (!reply) return fail(std::move(reply.error()));
  if (*reply) return take<JobCount>(std::move(**reply));
  if (socket_) return std::nullopt;
  if (!exists(paths_.store())) {
    return fail(ErrorCode::closed, "the queue in {} was removed; submit the jobs again",
                quote(paths_.folder));
  }
  // So that a runner which dies at once is not started without pause.
  std::this_thread::sleep_for(10ms);
  return send_last_request().and_then(take<JobCount>);
}

// A runner of any version takes TERM as the order to stop.
Result<> RunnerLink::stop() {
  const bool is_in_sight = peer_of(socket_.get()).value_or(Credentials{}).pid != 0;
  const ProcessId runner = process();
  // While it holds the connection open, its pid cannot have become another's.
  if (!wait_readable(socket_.get(), kLongAgo)) send_signal(runner, SIGTERM);
  socket_.reset();
  for (const Time deadline = monotonic_now() + kBrokerTimeout; is_in_sight && monotonic_now() < deadline;) {
    if (!living(runner)) return {};
    std::this_thread::sleep_for(2ms);
  }
  return fail(
      ErrorCode::timed_out,
      "your runner has not stopped, or runs outside this container; kill berth-runner: jobs survive that");
}

ProcessId RunnerLink::process() const {
  return read_process(peer_of(socket_.get()).value_or(Credentials{}).pid).value_or(Process{}).id;
}

}  // namespace berth
