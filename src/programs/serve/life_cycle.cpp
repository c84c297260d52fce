#include "programs/serve/life_cycle.hpp"

#include <algorithm>

#include "programs/serve/answer.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

// A client that comes back when Retry-After says so finds that the server has kept its place in the queue.
constexpr Duration kWaitsUnwanted = kUsualRetryAfter + 1s;
// A page's own requests may be streams that never end, so they get only this long to finish.
constexpr Duration kPassiveGrace = 2s;
constexpr Duration kFirstBackOff = 1s;
constexpr Duration kLongestBackOff = 60s;
constexpr Duration kLeastBusyFor = 50ms;
constexpr Duration kMostBusyFor = 2s;

}  // namespace

void LifeCycle::note_granted(Time now) {
  if (phase_ != Phase::waiting_for_lease) return;
  phase_ = Phase::starting;
  granted_at_ = now;
}

void LifeCycle::note_ready(Time now) {
  if (phase_ != Phase::starting) return;
  phase_ = Phase::running;
  ready_at_ = last_use_ = now;
}

void LifeCycle::note_failure(Time now) {
  if (phase_ == Phase::running && now >= ready_at_ + kLongestBackOff) back_off_ = {};
  back_off_ = std::clamp(2 * back_off_, kFirstBackOff, kLongestBackOff);
  retry_at_ = now + back_off_;
  phase_ = Phase::stopping;
}

void LifeCycle::note_exit() {
  phase_ = Phase::stopped;
  order_ = ServerOrder::run;
  is_outdated_ = false;
  stops_at_ = kNever;
}

void LifeCycle::obey(ServerOrder order) {
  if (phase_ != Phase::stopped && order_ != ServerOrder::stop) order_ = order;
}

// A client often sends its next request as soon as it has an answer. Waiting for that is worth as much as a
// new start would cost.
Time LifeCycle::busy_until() const {
  return last_use_ +
         times_.busy_for.value_or(std::clamp(ready_at_ - granted_at_, kLeastBusyFor, kMostBusyFor));
}

bool LifeCycle::is_unwanted(Time now) const {
  return traffic_.held == 0 && now >= last_wanted_ + kWaitsUnwanted;
}

bool LifeCycle::is_to_stop(Time now) {
  if (phase_ == Phase::waiting_for_lease && is_unwanted(now)) return true;
  if ((order_ != ServerOrder::stop && !is_outdated_) || traffic_.under_way > 0) return false;
  stops_at_ = std::min(stops_at_, now + kPassiveGrace);
  return traffic_.passive_under_way == 0 || now >= stops_at_;
}

LifeCycle::Action LifeCycle::advance(const Traffic& traffic, Time now) {
  if (traffic_.held > 0 || traffic.held > 0) last_wanted_ = now;
  if (traffic_.under_way > 0 || traffic.under_way > 0) last_use_ = now;
  traffic_ = traffic;
  if (phase_ == Phase::stopped && traffic.held > 0 && now >= retry_at_) {
    phase_ = Phase::waiting_for_lease;
    return Action::start;
  }
  if (phase_ == Phase::stopped || phase_ == Phase::stopping) return Action::none;
  if (phase_ == Phase::starting && now >= granted_at_ + times_.ready_timeout) return Action::give_up;
  if (!is_to_stop(now)) return Action::none;
  if (phase_ == Phase::running) back_off_ = {};
  phase_ = Phase::stopping;
  return Action::stop;
}

Time LifeCycle::next_deadline(Time now) const {
  switch (phase_) {
    case Phase::stopped: return traffic_.held > 0 ? retry_at_ : kNever;
    case Phase::waiting_for_lease: return traffic_.held > 0 ? kNever : last_wanted_ + kWaitsUnwanted;
    case Phase::starting:
      return std::min(granted_at_ + times_.ready_timeout,
                      traffic_.held > 0 || is_unwanted(now) ? kNever : last_wanted_ + kWaitsUnwanted);
    case Phase::running:
      if (traffic_.under_way > 0) return kNever;
      return std::min(stops_at_, busy_until() > now ? busy_until() : kNever);
    case Phase::stopping: break;
  }
  return kNever;
}

ServerFacts LifeCycle::facts(Time now) const {
  ServerFacts facts{.order = phase_ == Phase::stopping ? ServerOrder::stop : order_, .keep = times_.keep};
  if (phase_ == Phase::waiting_for_lease || phase_ == Phase::starting) facts.state = ServerState::starting;
  if (phase_ == Phase::starting && is_unwanted(now)) facts.idle_since = last_wanted_;
  if (phase_ != Phase::running) return facts;
  const bool is_busy = traffic_.under_way > 0 || now < busy_until();
  facts.state = is_busy ? ServerState::busy : ServerState::idle;
  facts.turn_ends = ready_at_ + times_.turn;
  if (!is_busy) facts.idle_since = last_use_;
  return facts;
}

}  // namespace berth
