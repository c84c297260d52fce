#include "client/tether.hpp"

#include <unistd.h>

namespace berth {
namespace {

// A refusal with a token answers only a request to grow.
bool is_refused_as_holder(const BrokerMessage& message) {
  const auto* refused = std::get_if<Refused>(&message);
  return refused != nullptr && refused->token == 0;
}

}  // namespace

void Tether::report_start(pid_t command) {
  lease_.command.pid = command;
  lease_.extras.takes_longer_limits = true;
  session_.tell(Started{lease_.id, getpid(), command, true});
}

void Tether::report_lingering() {
  lingering_ = true;
  session_.tell(Lingering{lease_.id});
}

void Tether::report_ready() {
  ready_ = true;
  session_.tell(Ready{lease_.id});
}

void Tether::report_cap(CapReport report) {
  report.id = lease_.id;
  cap_report_ = report;
  session_.tell(report);
}

Token Tether::ask_to_grow(std::string device, Bytes bytes, Bytes pending_bytes) {
  const Token token = new_token(session_.paths().socket);
  session_.tell(Grow{lease_.id, token, std::move(device), bytes, pending_bytes});
  return token;
}

Token Tether::ask_for_larger_lease(Bytes bytes, Duration timeout) {
  const Token token = new_token(session_.paths().socket);
  session_.tell(Acquire{.token = token,
                        .holder = Holder::job,
                        .terms = {.size = Size::of_bytes(bytes)},
                        .timeout = timeout,
                        .resizes = lease_.id});
  return token;
}

void Tether::shrink(Bytes bytes) {
  session_.tell(Acquire{.token = new_token(session_.paths().socket),
                        .holder = Holder::job,
                        .terms = {.size = Size::of_bytes(bytes)},
                        .resizes = lease_.id,
                        .shrinks = true});
}

void Tether::finish(std::optional<Cause> cause, std::optional<int> exit_code, std::string detail) {
  session_.tell(Finish{lease_.id, cause, exit_code, std::move(detail)});
}

std::optional<Usage> Tether::ask_for_usage(Time deadline, bool has_failed) {
  session_.tell(GetUsage{lease_.id, has_failed});
  while (BrokerLink* link = session_.link()) {
    auto message = link->receive(deadline);
    if (!message || !*message || is_refused_as_holder(**message)) break;
    if (const auto* usage = std::get_if<Usage>(&**message)) return *usage;
    set_aside_.push_back(std::move(**message));
  }
  return std::nullopt;
}

std::optional<BrokerMessage> Tether::poll(Time now) {
  if (!session_.is_connected()) set_aside_.clear();
  if (!released_ && session_.advance(now)) session_.tell(Attach{lease_});
  for (;;) {
    std::optional<BrokerMessage> message =
        set_aside_.empty() ? session_.receive() : std::move(set_aside_.front());
    if (!set_aside_.empty()) set_aside_.pop_front();
    if (!message) return std::nullopt;
    if (const auto* longer = std::get_if<Lengthened>(&*message)) lease_.terms.time_limit = longer->time_limit;
    if (const auto* attached = std::get_if<Attached>(&*message)) {
      lease_.id = attached->id;
      ++attachments_;
      if (lingering_) report_lingering();
      if (ready_) report_ready();
      if (cap_report_) report_cap(*cap_report_);
    } else if (std::holds_alternative<Released>(*message)) {
      released_ = true;
      session_.hang_up_until(kNever);
    } else if (is_refused_as_holder(*message)) {
      session_.hang_up_until(now + std::chrono::milliseconds(250));
    } else if (!std::holds_alternative<Stopping>(*message)) {
      return message;
    }
  }
}

}  // namespace berth
