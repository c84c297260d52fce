#include <fcntl.h>

#include "base/text.hpp"
#include "client/broker_session.hpp"
#include "os/clock.hpp"
#include "programs/berth/commands.hpp"
#include "programs/berth/request_options.hpp"
#include "protocol/fields.hpp"
#include "protocol/probe_process.hpp"
#include "ui/console.hpp"
#include "ui/status_view.hpp"

namespace berth {
namespace {

std::string ago(std::int64_t time_ms) {
  return whole_seconds(std::chrono::milliseconds(wall_now_ms() - time_ms));
}

std::string gate_lines(const GateReport& gate) {
  if (!gate.enabled) return "clear: the gate is off\n";
  std::string text = formatted("{} for {}: {}\n", gate.in_use ? "in use" : "clear",
                               ago(gate.since_ms.value_or(0)), gate.message);
  if (gate.closed_by == "hand" && !gate.last_check_ms) return text;
  text += formatted(
      "probe: {}, {}\n", gate.probe_healthy ? "healthy" : "not healthy",
      gate.last_check_ms ? formatted("last check {} ago", ago(*gate.last_check_ms)) : "no sample yet");
  if (gate.note) text += formatted("note: {}\n", *gate.note);
  if (gate.retry_after_s) text += formatted("retry in {}s\n", *gate.retry_after_s);
  return text;
}

Result<> feed(BrokerLink& link, const std::vector<std::string>& command) {
  const auto accepted = link.ask<FeedAccepted>(StartFeed{});
  if (!accepted) return fail(accepted.error());
  EventLoop loop;
  const EventLoop::Watch broker(loop, Fd(fcntl(link.descriptor(), F_DUPFD_CLOEXEC, 0)), [] {});
  std::string note;
  ProbeProcess probe(loop, {command, accepted->interval, accepted->device}, [&](const GateSample& sample) {
    link.tell(Feed{sample, note});
  });
  for (;;) {
    probe.advance(monotonic_now());
    if (std::exchange(note, probe.note()) != probe.note()) {
      link.tell(Feed{std::nullopt, note});
      if (!note.empty()) say(note);
    }
    loop.run_once(probe.next_deadline());
    const auto message = link.receive(kLongAgo);
    if (!message) return fail(message.error());
    if (*message && std::holds_alternative<Stopping>(**message)) return broker_was_stopped();
  }
}

}  // namespace

Result<int> gate_command(Arguments arguments) {
  Options options(
      "gate [--json] | gate close|open|auto [--for DURATION] | gate feed [-- PROBE...]",
      "Says whether heavy work may start now: exits with 0 if the gate is clear, and 75 if not.\n"
      "close, open: switch it by hand, with or without a probe. auto: leave it to the probe again.\n"
      "feed: runs a probe (by default the built-in one) in this login, and passes its samples to\n"
      "the broker, which cannot see the desktop if it serves the whole host.");
  options.operands({"close|open|auto|feed", "COMMAND"});
  bool json = false;
  options.flag("json", "print one JSON object", json);
  Duration lasts = kForever;
  options.option("for", "DURATION", "for close and open: go back to auto after this long", lasts,
                 parse_lifetime);
  const auto words = options.parse(arguments, 0, kAnyNumber);
  if (!words) return fail(words.error());
  const auto mode = words->size() == 1 ? value_named<GateMode>(words->front()) : std::nullopt;
  if (lasts != kForever && mode.value_or(GateMode::automatic) == GateMode::automatic)
    return fail(ErrorCode::invalid,
                "--for says how long the gate stays as it is switched; write `berth gate close --for 2h`");
  if (mode) {
    return ask_broker<GateReply>(SetGate{*mode, lasts}).and_then([&](const GateReply& reply) {
      if (!json) say(reply.gate.message);
      return print(json ? to_json(reply.gate) + '\n' : "").map([] { return 0; });
    });
  }
  if (!words->empty() && words->front() != "feed") {
    return fail(ErrorCode::invalid,
                "{} is not something that the gate does; write `berth gate`, or add one of close, open, auto "
                "and feed",
                quote(words->front()));
  }
  if (!words->empty()) {
    const std::vector<std::string> command(words->begin() + 1, words->end());
    return stay_with_broker([&](BrokerLink& link, bool /*is_first*/) { return feed(link, command); });
  }
  const auto reply = ask_broker<GateReply>(GetGate{});
  if (!reply) return fail(reply.error());
  return print(json ? to_json(reply->gate) + '\n' : gate_lines(reply->gate)).map([&] {
    return reply->gate.in_use ? kExitTryAgain : 0;
  });
}

}  // namespace berth
