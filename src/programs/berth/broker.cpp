#include <thread>

#include "base/text.hpp"
#include "client/broker_session.hpp"
#include "os/clock.hpp"
#include "os/process.hpp"
#include "os/socket.hpp"
#include "programs/berth/commands.hpp"
#include "ui/console.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

Result<int> start() {
  const auto pong = ask_broker<Pong>(Ping{});
  if (!pong) return fail(pong.error());
  if (pong->error) return fail(*pong->error);
  say(formatted("the broker (pid {}) listens at {}", pong->broker.pid, pong->broker.socket));
  return 0;
}

Result<int> stop(bool force) {
  auto link = BrokerLink::try_connect(client_paths());
  if (!link) return fail(std::move(link.error()));
  if (!*link) {
    say("no broker is running");
    return 0;
  }
  const ProcessId broker =
      read_process(peer_of((*link)->descriptor()).value_or(Credentials{}).pid).value_or(Process{}).id;
  // One that hangs up instead was on its way out already.
  if (auto stopping = (*link)->ask<Pong>(Stop{force}); !stopping && !(*link)->was_lost())
    return fail(std::move(stopping.error()));
  // Its lock and its store are free only once its process has ended, a moment after the connection.
  const Time deadline = monotonic_now() + kBrokerTimeout;
  while ((*link)->receive(deadline) || living(broker)) {
    if (monotonic_now() >= deadline) return broker_is_stuck();
    std::this_thread::sleep_for(1ms);
  }
  return 0;
}

}  // namespace

Result<int> stay_with_broker(const std::function<Result<>(BrokerLink&, bool is_first)>& serve) {
  BrokerSession session(client_paths());
  for (bool is_first = true;; is_first = false) {
    auto link = session.next_link(monotonic_now() + (is_first ? 1s : 1h));
    if (!link && is_first && link.error().code == ErrorCode::timed_out)
      link.error().code = ErrorCode::unavailable;
    if (!link) return fail(std::move(link.error()));
    if (auto served = serve(*link, is_first); !link->was_lost()) return served.map([] { return 0; });
    // So that a broker which dies as it starts is not started without pause.
    std::this_thread::sleep_for(100ms);
  }
}

Result<int> broker_command(Arguments arguments) {
  Options options("broker start|stop [--force]",
                  "Starts or stops the broker. It starts by itself when it is needed.");
  options.operands({"start|stop"});
  bool force = false;
  options.flag("force", "stop even while leases are held; their jobs run on", force);
  const auto words = options.parse(arguments, 1, 1);
  if (!words) return fail(words.error());
  if ((*words)[0] == "start") return start();
  if ((*words)[0] == "stop") return stop(force);
  return fail(ErrorCode::invalid, "{} is not something that the broker does; use start or stop",
              quote((*words)[0]));
}

}  // namespace berth
