#include "base/text.hpp"
#include "client/broker_session.hpp"
#include "os/clock.hpp"
#include "os/environment.hpp"
#include "os/signals.hpp"
#include "programs/web/dashboard.hpp"
#include "programs/web/metrics.hpp"
#include "ui/access_token.hpp"
#include "ui/console.hpp"
#include "ui/program.hpp"

namespace berth {
namespace {

constexpr const char* kTokenVariable = "BERTH_WEB_TOKEN";

void serve_until_signal(Fd listener, const Address& address, Access access) {
  const sigset_t signals = signal_set({SIGINT, SIGTERM, SIGPIPE});
  set_signal_mask(signals);
  EventLoop loop;
  bool is_done = false;
  const EventLoop::Watch reader(loop, open_signal_reader(signals), [&] {
    while (const auto signal = read_signal(reader.descriptor()))
      is_done = is_done || signal->number != SIGPIPE;
  });
  const std::string_view hint = access.has_token() ? "; the first time, add ?token=TOKEN" : "";
  Dashboard dashboard(loop, std::move(listener), address, std::move(access));
  say(formatted("the dashboard is at {} (Ctrl-C ends it{})", address.url(), hint));
  while (!is_done) {
    dashboard.advance(monotonic_now());
    loop.run_once(dashboard.next_deadline(monotonic_now()));
  }
}

Result<int> web_command(Arguments arguments) {
  Options options(
      "web [--listen ADDRESS:PORT] [--token-file FILE] [--allow-host NAME]...",
      "Serves a read-only dashboard, with /v1/status, /v1/gate and /metrics.\n"
      "It needs a token on any address but loopback, and to show your own broker to other users.");
  Address address;
  std::optional<std::string> token = setting(kTokenVariable);
  std::vector<std::string> names;
  options.option("listen", "ADDRESS:PORT", "either part may be left out (default: 127.0.0.1:8747)", address,
                 parse_address);
  options.option("token-file", "FILE", "ask every visitor for the token in it (default: $BERTH_WEB_TOKEN)",
                 token, read_access_token);
  options.option("allow-host", "NAME", "also answer to this host name, as behind a proxy",
                 [&](std::string_view name) {
                   return parse_host_name(name).map([&](const std::string& host) { names.push_back(host); });
                 });
  if (auto words = options.parse(arguments, 0, 0); !words) return fail(std::move(words.error()));
  auto access = Access::make(address, std::move(token), names);
  if (!access) return fail(std::move(access.error()));
  auto listener = listen_on(address);
  if (!listener) return fail(std::move(listener.error()));
  // A broker would hand it on to its event commands.
  unsetenv(kTokenVariable);
  if (auto started = start_broker_for_view(); !started) return fail(std::move(started.error()));
  serve_until_signal(std::move(*listener), address, std::move(*access));
  return 0;
}

Result<int> metrics_command(Arguments arguments) {
  const Options options("metrics", "Prints the metrics once, in Prometheus' text format.");
  if (auto words = options.parse(arguments, 0, 0); !words) return fail(std::move(words.error()));
  const auto reply = ask_broker<StatusReply>(kStatusForMetrics);
  if (auto printed = print(metrics_text(reply)); !printed) return fail(std::move(printed.error()));
  return reply.map([](const StatusReply&) { return 0; });
}

Result<int> web_or_metrics(Arguments arguments) {
  const std::string_view word = arguments.empty() ? "" : arguments[0];
  if (word == "web") return web_command(arguments);
  if (word == "metrics") return metrics_command(arguments);
  return fail(ErrorCode::invalid, "this program is a part of berth; run `berth web` or `berth metrics`");
}

}  // namespace
}  // namespace berth

int main(int count, char** words) { return berth::run_program(count, words, berth::web_or_metrics); }
