// `device` and `events`.

#include "base/text.hpp"
#include "client/broker_session.hpp"
#include "os/local_time.hpp"
#include "programs/berth/booking.hpp"
#include "programs/berth/commands.hpp"
#include "protocol/fields.hpp"
#include "ui/console.hpp"

namespace berth {
namespace {

std::string event_line(const Event& event) {
  return formatted("{}  {:<11}  {}\n", local_time(event.time_ms), to_string(event.kind), event.message);
}

}  // namespace

Result<int> device_command(Arguments arguments) {
  Options options(
      "device drain|resume DEVICE...",
      "drain: start nothing new on the device; its jobs run on, and requests wait for it.\n"
      "With --for it is maintenance, which is booked: only jobs that end in time start before it.\n"
      "resume: open a device that was drained, or fenced after a fault.\n"
      "DEVICE is an index, a UUID, a pool's name, a list like 0,1, or `all`.");
  options.operands({"drain|resume", "DEVICE"});
  BookingOptions booking(options);
  std::optional<std::string> reason;
  options.option("reason", "TEXT", "what the maintenance is for", [&](std::string_view text) {
    reason = printable(text, kMaxNameCharacters);
    return Result<>();
  });
  const auto words = options.parse(arguments, 2, kAnyNumber);
  if (!words) return fail(words.error());
  const std::string& action = (*words)[0];
  if (action != "drain" && action != "resume")
    return fail(ErrorCode::invalid, "{} is not something to do to a device; use drain or resume",
                quote(action));
  const std::string devices = join({words->begin() + 1, words->end()}, ",");
  if (booking.are_given() || reason) {
    if (action != "drain")
      return fail(ErrorCode::invalid, "--at, --for and --reason are for a drain; leave them out");
    Book order{.request = {.name = reason.value_or("maintenance")}, .is_maintenance = true};
    for (const std::string_view name : split(devices, ',')) order.request.devices.emplace_back(trim(name));
    return booking.book(std::move(order), false);
  }
  return ask_broker<Done>(SetDevice{devices, action == "drain"}).map([](const Done& done) {
    for (const std::string& notice : done.notices) say(notice);
    return 0;
  });
}

Result<int> events_command(Arguments arguments) {
  Options options("events [--json]",
                  "Prints grants, releases, changes of pressure, faults and the like, as they happen.");
  bool json = false;
  options.flag("json", "print one JSON object a line", json);
  if (auto words = options.parse(arguments, 0, 0); !words) return fail(std::move(words.error()));
  return stay_with_broker([&](BrokerLink& link, bool is_first) -> Result<> {
    if (auto watching = link.ask<Done>(Watch{}); !watching) return fail(std::move(watching.error()));
    say(is_first ? "watching for events"
                 : "the connection to the broker was lost; events may have been missed");
    for (;;) {
      const auto message = link.receive(kNever);
      if (!message) return fail(message.error());
      if (std::holds_alternative<Stopping>(**message)) return broker_was_stopped();
      if (const auto* report = std::get_if<EventReport>(&**message)) {
        if (auto printed = print(json ? to_json(report->event) + '\n' : event_line(report->event)); !printed)
          return printed;
      }
    }
  });
}

}  // namespace berth
