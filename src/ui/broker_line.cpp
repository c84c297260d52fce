#include "ui/broker_line.hpp"

#include <fcntl.h>

#include "base/text.hpp"
#include "os/clock.hpp"

namespace berth {

Result<> start_broker_for_view() {
  const auto link = BrokerLink::connect(client_paths(), monotonic_now());
  if (!link && link.error().code != ErrorCode::timed_out) return fail(link.error());
  return {};
}

Result<> BrokerLine::connect() {
  const Paths paths = client_paths();
  auto link = BrokerLink::try_connect(paths);
  if (!link) return fail(std::move(link.error()));
  if (!*link) {
    return fail(ErrorCode::unavailable, "no broker is running at {}; {}", quote(paths.socket),
                paths.starts_by_itself() ? "the next job starts one, and so does `berth broker start`"
                                         : "ask whoever runs it to start it");
  }
  Fd copy(fcntl((*link)->descriptor(), F_DUPFD_CLOEXEC, 0));
  if (!copy) return system_failure("watch the broker's connection");
  link_ = std::move(*link);
  watch_.emplace(loop_, std::move(copy), [this] { read(); });
  if (on_event_) link_->tell(Watch{});
  return {};
}

void BrokerLine::ask(const ClientMessage& question, OnAnswer on_answer, Time now) {
  ensure(!is_busy(), "one question at a time");
  on_answer_ = std::move(on_answer);
  deadline_ = now + kPatience;
  if (!link_) {
    if (auto connected = connect(); !connected) return answer(fail(std::move(connected.error())));
  }
  link_->tell(question);
}

void BrokerLine::read() {
  while (link_) {
    auto received = link_->receive(kLongAgo);
    if (!received) return hang_up(std::move(received.error()));
    if (!*received) return;
    BrokerMessage& message = **received;
    if (const auto* report = std::get_if<EventReport>(&message)) {
      if (on_event_) on_event_(report->event);
    } else if (std::holds_alternative<Stopping>(message)) {
      hang_up({ErrorCode::unavailable, "the broker was stopped; `berth broker start` starts another"});
    } else if (auto* refused = std::get_if<Refused>(&message)) {
      answer(fail(std::move(refused->error)));
    } else if (!std::holds_alternative<Done>(message) && !std::holds_alternative<Unknown>(message)) {
      answer(std::move(message));
    }
  }
}

void BrokerLine::advance(Time now) {
  // After Ctrl-Z it is this process that was slow, and the answer is there.
  if (now >= next_deadline()) read();
  if (now < next_deadline()) return;
  hang_up(
      {ErrorCode::unavailable,
       formatted("the broker has not answered in {}; if it is stopped or stuck, kill it: leases survive that",
                 format_duration(kPatience))});
}

void BrokerLine::hang_up(Error why) {
  watch_.reset();
  link_.reset();
  answer(fail(std::move(why)));
}

void BrokerLine::answer(Result<BrokerMessage> reply) {
  if (is_busy()) std::exchange(on_answer_, nullptr)(std::move(reply));
}

}  // namespace berth
