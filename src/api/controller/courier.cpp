// The controller's one thread: it runs callbacks and observers, and keeps the deadlines of waiters with no
// thread.
#include <system_error>

#include "api/controller/state.hpp"

namespace berth::controller_detail {
namespace {

// Observers miss nothing, so the only way to bound what they have yet to hear is to hold up new requests.
constexpr size_t kMaxUndelivered = 16384;
constexpr Duration kCourierPatience = std::chrono::seconds(1);

template <typename Call>
void call_quietly(const Call& call) {
  try {
    call();
  } catch (...) {  // One callback's failure must not stop the others.
  }
}

}  // namespace

Result<> State::start_courier() {
  if (courier_.joinable()) return {};
  try {
    courier_ = std::thread([self = shared_from_this()] { self->run_courier(); });
  } catch (const std::system_error& error) {
    return fail(ErrorCode::system, "the controller cannot start its thread: {}; raise the limit on threads",
                error.what());
  }
  return {};
}

Result<> State::wait_for_courier(Section& section, Duration timeout) {
  const auto has_room = [&] { return deliveries_.size() < kMaxUndelivered || closed_; };
  if (has_room()) return {};
  const bool may_wait = timeout > Duration::zero() && courier_.get_id() != std::this_thread::get_id();
  const Time deadline = std::chrono::steady_clock::now() + std::min(timeout, kCourierPatience);
  if (may_wait && section.wait(caught_up_, deadline, has_room)) return {};
  return fail(ErrorCode::queue_full, "{} callbacks and observer calls are overdue; make them return sooner",
              deliveries_.size());
}

void State::run_courier() {
  for (;;) {
    std::optional<Delivery> next;
    {
      Section section(*this);
      const auto first_deadline = [&] { return deadlines_.empty() ? kNever : deadlines_.begin()->first; };
      const Time planned = first_deadline();
      section.wait(courier_signal_, planned,
                   [&] { return !deliveries_.empty() || shut_down_ || first_deadline() < planned; });
      // One at a time, since the next may be able to start once this one is out of its way.
      for (const Time now = std::chrono::steady_clock::now(); first_deadline() <= now; schedule()) {
        expire(deadlines_.begin()->second);
      }
      if (deliveries_.empty()) {
        if (shut_down_) return;
        continue;
      }
      next = std::move(deliveries_.front());
      deliveries_.pop_front();
      if (deliveries_.size() == kMaxUndelivered / 2) caught_up_.notify_all();
    }
    std::visit([&](const auto& delivery) { deliver(delivery); }, *next);
  }
}

void State::deliver(const WaiterPtr& waiter) {
  const Result<Ticket> outcome = std::move(*waiter->outcome);
  // Even with no probe: a close may have come while this stood behind other callbacks.
  if (outcome && !confirm(waiter, *outcome)) return;
  waiter->on_stop.reset();
  const Controller::Callback callback = std::exchange(waiter->callback, nullptr);
  call_quietly([&] {
    callback(outcome.map([&](const Ticket& ticket) { return Grant(shared_from_this(), ticket); }));
  });
}

void State::deliver(const LedgerChange& change) const {
  for (const auto& observer : settings_.observers) call_quietly([&] { observer(change); });
}

void State::shut_down() {
  close();
  std::thread courier;
  {
    const Section section(*this);
    shut_down_ = true;
    courier = std::move(courier_);
    wake_courier();
    caught_up_.notify_all();
  }
  if (!courier.joinable()) return;
  if (courier.get_id() == std::this_thread::get_id()) {
    courier.detach();
  } else {
    courier.join();
  }
}

}  // namespace berth::controller_detail
