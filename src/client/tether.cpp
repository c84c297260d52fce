#include "client/tether.hpp"

#include <unistd.h>

#include <algorithm>

#include "client/broker_start.hpp"

namespace berth {

using namespace std::chrono_literals;

void Tether::send(const ClientMessage& message) {
  if (link_) link_->tell(message);
}

void Tether::report_start(pid_t command) {
  lease_.command.pid = command;
  send(Started{lease_.id, getpid(), command});
}

void Tether::report_lingering() {
  lingering_ = true;
  send(Lingering{lease_.id});
}

void Tether::report_ready() {
  ready_ = true;
  send(Ready{lease_.id});
}

void Tether::finish() { send(Finish{lease_.id}); }

std::optional<Usage> Tether::ask_for_usage(Time deadline) {
  send(GetUsage{lease_.id});
  while (link_) {
    auto message = link_->receive(deadline);
    if (!message || !*message || std::holds_alternative<Refused>(**message)) break;
    if (const auto* usage = std::get_if<Usage>(&**message)) return *usage;
    set_aside_.push_back(std::move(**message));
  }
  return std::nullopt;
}

std::optional<BrokerMessage> Tether::next_message() {
  if (!set_aside_.empty()) {
    BrokerMessage message = std::move(set_aside_.front());
    set_aside_.pop_front();
    return message;
  }
  auto message = link_->receive(kLongAgo);
  if (!message) link_.reset();
  return message ? std::move(*message) : std::nullopt;
}

void Tether::reconnect(Time now) {
  pause_ = std::clamp<Duration>(2 * pause_, 5ms, 1s);
  next_attempt_ = now + pause_;
  auto link = BrokerLink::try_connect(paths_);
  if (link && *link) {
    link_ = std::move(*link);
    send(Attach{lease_});
  } else if (link && may_start_broker_ && may_restart_broker(paths_) &&
             start_broker(paths_).value_or(false)) {
    next_attempt_ = now;
  }
}

std::optional<BrokerMessage> Tether::poll(Time now) {
  if (!link_) set_aside_.clear();
  if (now >= next_deadline() && !link_) reconnect(now);
  while (link_) {
    auto message = next_message();
    if (!message) break;
    if (const auto* attached = std::get_if<Attached>(&*message)) {
      lease_.id = attached->id;
      pause_ = {};
      may_start_broker_ = true;
      if (lingering_) report_lingering();
      if (ready_) report_ready();
    } else if (std::holds_alternative<Stopping>(*message)) {
      may_start_broker_ = false;
    } else if (std::holds_alternative<Released>(*message)) {
      released_ = true;
      link_.reset();
    } else if (std::holds_alternative<Refused>(*message)) {
      link_.reset();
    } else {
      return std::move(*message);
    }
  }
  return std::nullopt;
}

}  // namespace berth
