#include "ui/broker_line.hpp"

#include "base/text.hpp"
#include "os/clock.hpp"

namespace berth {

Result<> start_broker_for_view() {
  const auto link = BrokerSession(client_paths()).next_link(monotonic_now());
  if (!link && link.error().code != ErrorCode::timed_out) return fail(link.error());
  return {};
}

void BrokerLine::ask(const ClientMessage& question, OnAnswer on_answer, Time now) {
  ensure(!is_busy(), "one question at a time");
  on_answer_ = std::move(on_answer);
  deadline_ = now + kPatience;
  if (!session_.is_connected()) {
    session_.use_paths(client_paths());
    if (!session_.connect()) return hang_up({ErrorCode::unavailable, session_.problem().value().message});
    if (on_event_) session_.tell(Watch{});
  }
  session_.tell(question);
}

void BrokerLine::read() {
  while (session_.is_connected()) {
    auto received = session_.receive();
    if (!session_.is_connected()) return hang_up(session_.problem().value());
    if (!received) return;
    BrokerMessage& message = *received;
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
  hang_up(broker_is_stuck(kPatience).value());
}

void BrokerLine::hang_up(Error why) {
  session_.hang_up_until(kLongAgo);
  answer(fail(std::move(why)));
}

void BrokerLine::answer(Result<BrokerMessage> reply) {
  if (is_busy()) std::exchange(on_answer_, nullptr)(std::move(reply));
}

}  // namespace berth
