// A request's way from its arrival to a grant or a refusal.
#include <algorithm>

#include "api/controller/state.hpp"
#include "base/text.hpp"

namespace berth::controller_detail {
namespace {

Failure request_cancelled(LeaseId id) {
  return fail(ErrorCode::cancelled, "request {} was cancelled before it could start", id);
}

}  // namespace

Result<> State::restrict_devices(const TaskRequest& task, DeviceSet& allowed) const {
  if (!task.devices.empty()) allowed.reset();
  for (const std::string& id : task.devices) {
    const auto device = find_device(id);
    if (!device) return fail(device.error());
    allowed.set(*device);
  }
  for (const std::string& text : task.require) {
    const auto requirement = Requirement::parse(text);
    if (!requirement) return fail(requirement.error());
    DeviceSet able;
    for (DeviceSlot device = 0; device < capabilities_.size(); ++device)
      able[device] = requirement->is_met_by(capabilities_[device]);
    allowed &= able;
  }
  if (allowed.any()) return {};
  return fail(ErrorCode::never_fits, "no allowed device meets {}; require less, or allow other devices",
              quote(join(task.require, ", ")));
}

Result<> State::translate(const TaskRequest& task, Request& request) const {
  if (task.bytes == 0 || task.bytes > kMaxBytes) {
    return fail(ErrorCode::invalid, "a task cannot ask for {} bytes; ask for 1 byte to {}", task.bytes,
                format_bytes(kMaxBytes));
  }
  request.terms.size = Size::of_bytes(task.bytes);
  request.priority = task.priority;
  if (task.devices.empty() && task.require.empty()) return {};
  return restrict_devices(task, request.allowed);
}

WaiterPtr State::make_waiter(const Request& request, const AdmitOptions& options) const {
  auto waiter = std::make_shared<Waiter>();
  waiter->request = request;
  waiter->timeout = options.timeout.value_or(settings_.timeout);
  waiter->stop = options.stop;
  return waiter;
}

// A stop that comes while the waiter is not in the queue is seen by enqueue().
void State::listen_for_stop(Waiter& waiter) {
  if (!waiter.stop.stop_possible()) return;
  waiter.on_stop.emplace(waiter.stop, [this, &waiter] {
    const Section section(*this);
    if (withdraw(waiter.request.id, request_cancelled(waiter.request.id))) schedule();
  });
}

Result<Grant> State::admit(std::shared_ptr<State> self, const TaskRequest& task,
                           const AdmitOptions& options) {
  State& state = *self;
  Request request;
  if (auto valid = state.translate(task, request); !valid) return fail(valid.error());
  WaiterPtr waiter;
  {
    Section section(state);
    if (!state.deliveries_.empty()) {
      const Duration timeout = options.timeout.value_or(state.settings_.timeout);
      if (auto ready = state.wait_for_courier(section, timeout); !ready) return fail(ready.error());
    }
    request.id = ++state.requests_;
    if (!state.settings_.probe && !state.closed_ && !options.stop.stop_requested()) {
      if (const PlacedLease* lease = state.scheduler_.start_at_once(request, kStill)) {
        return Grant(std::move(self), state.issue(*lease, ++state.submissions_));
      }
    }
    waiter = state.make_waiter(request, options);
    if (auto queued = state.enqueue(waiter); !queued) return fail(queued.error());
  }
  state.listen_for_stop(*waiter);
  const Result<Ticket> ticket = state.wait_for_grant(waiter);
  waiter->on_stop.reset();
  if (!ticket) return fail(ticket.error());
  return Grant(std::move(self), *ticket);
}

Result<Ticket> State::wait_for_grant(const WaiterPtr& waiter) {
  for (;;) {
    {
      Section section(*this);
      const auto is_decided = [&] { return waiter->outcome.has_value(); };
      if (!section.wait(waiter->decided, waiter->deadline.value_or(kNever), is_decided)) {
        expire(waiter->request.id);
        schedule();
      }
    }
    Result<Ticket> outcome = std::move(*waiter->outcome);
    if (!outcome || !settings_.probe || confirm(waiter, *outcome)) return outcome;
  }
}

std::optional<Result<Grant>> State::submit(const TaskRequest& task, const AdmitOptions& options,
                                           Controller::Callback callback, bool may_grant,
                                           std::atomic<LeaseId>& id) {
  Request request;
  if (auto valid = translate(task, request); !valid) return fail(valid.error());
  const WaiterPtr waiter = make_waiter(request, options);
  waiter->blocks = false;
  waiter->callback = std::move(callback);
  listen_for_stop(*waiter);
  Section section(*this);
  if (auto ready = wait_for_courier(section, waiter->timeout); !ready) return fail(ready.error());
  id = waiter->request.id = ++requests_;
  if (closed_) return controller_closed();
  if (may_grant && !settings_.probe && !waiter->stop.stop_requested()) {
    if (const PlacedLease* lease = scheduler_.start_at_once(waiter->request, kStill)) {
      return Grant(shared_from_this(), issue(*lease, ++submissions_));
    }
  }
  if (auto started = start_courier(); !started) return fail(started.error());
  if (auto queued = enqueue(waiter); !queued) return fail(queued.error());
  return std::nullopt;
}

Ticket State::issue(const PlacedLease& lease, std::uint64_t submission) {
  const Hold& hold = lease.holds.front();
  ++running_;
  announce(LedgerChange::Kind::admitted, hold.device, lease.id);
  return {lease.id, submission, ++admissions_, hold.bytes, hold.device};
}

// On failure the waiter is in no list, and nobody is told. Otherwise it waits, or has been handed its
// outcome.
Result<> State::enqueue(const WaiterPtr& waiter) {
  const LeaseId id = waiter->request.id;
  if (closed_) return controller_closed();
  if (waiter->stop.stop_requested()) return request_cancelled(id);
  // One that comes back after a fault keeps its place, its deadline and its submission order.
  const bool is_new = waiter->submission == 0;
  if (const PlacedLease* lease = scheduler_.start_at_once(waiter->request, kStill)) {
    if (is_new) waiter->submission = ++submissions_;
    hand_over(waiter, issue(*lease, waiter->submission));
    return {};
  }
  if (auto possible = scheduler_.submit(waiter->request); !possible) return possible;
  if (is_new) waiter->submission = ++submissions_;
  waiters_.emplace(id, waiter);
  schedule();
  if (waiter->outcome) return {};

  if (auto may_wait = check_may_wait(*waiter); !may_wait) {
    scheduler_.withdraw(id);
    waiters_.erase(id);
    if (is_new) --submissions_;
    return may_wait;
  }
  peak_waiting_ = std::max(peak_waiting_, waiters_.size());
  if (!waiter->deadline) {
    waiter->deadline =
        waiter->timeout > kMaxDuration ? kNever : std::chrono::steady_clock::now() + waiter->timeout;
  }
  if (waiter->blocks || *waiter->deadline == kNever) return {};
  waiter->timer = deadlines_.emplace_hint(deadlines_.end(), *waiter->deadline, id);
  if (*waiter->timer == deadlines_.begin()) wake_courier();
  return {};
}

Result<> State::check_may_wait(const Waiter& waiter) const {
  if (waiter.timeout <= Duration::zero()) {
    const Explanation why = scheduler_.explain(waiter.request.id, kStill);
    return fail(ErrorCode::busy, "a task of {} cannot start now ({} on {}); wait for it, or ask for less",
                format_bytes(why.wanted), to_string(why.reason), device_id(why.device));
  }
  if (waiters_.size() <= settings_.max_waiters) return {};
  return fail(ErrorCode::queue_full,
              "the queue is full, with {} waiting; try again later, or raise max_waiters",
              settings_.max_waiters);
}

void State::schedule() {
  // close() is on its way to refuse them.
  if (closed_) return;
  scheduler_.schedule(kStill, decisions_);
  for (auto& [id, error] : decisions_.refused) decide(id, fail(std::move(error)));
  const size_t first_delivery = deliveries_.size();
  for (const LeaseId id : decisions_.granted)
    decide(id, issue(*scheduler_.lease(id), waiters_.at(id)->submission));
  if (decisions_.granted.size() > 1 && !settings_.observers.empty()) separate_admissions(first_delivery);
  decisions_.refused.clear();
  decisions_.granted.clear();
}

// The scheduler makes several grants in one step, so each was announced with the later ones already counted.
void State::separate_admissions(size_t first_delivery) {
  std::vector<std::pair<Bytes, std::uint32_t>> later(settings_.devices.size());
  for (size_t index = deliveries_.size(); index > first_delivery; --index) {
    auto* change = std::get_if<LedgerChange>(&deliveries_[index - 1]);
    if (change == nullptr) continue;
    const Hold& hold = scheduler_.lease(change->request_id)->holds.front();
    auto& [bytes, tasks] = later[hold.device];
    change->device.reserved_bytes -= bytes;
    change->device.running -= tasks++;
    bytes += hold.bytes;
  }
}

void State::decide(LeaseId id, Result<Ticket> outcome) {
  WaiterPtr waiter = std::move(waiters_.extract(id).mapped());
  if (const auto timer = std::exchange(waiter->timer, std::nullopt)) deadlines_.erase(*timer);
  hand_over(std::move(waiter), std::move(outcome));
}

void State::hand_over(WaiterPtr waiter, Result<Ticket> outcome) {
  waiter->outcome = std::move(outcome);
  if (waiter->blocks) {
    to_wake_.push_back(std::move(waiter));
    has_wakes_ = true;
  } else {
    deliveries_.emplace_back(std::move(waiter));
    wake_courier();
  }
}

// Others may have been waiting behind it, so schedule() should follow.
bool State::withdraw(LeaseId id, Failure why) {
  if (!waiters_.contains(id)) return false;
  scheduler_.withdraw(id);
  decide(id, std::move(why));
  return true;
}

void State::expire(LeaseId id) {
  const Explanation why = scheduler_.explain(id, kStill);
  withdraw(id, fail(ErrorCode::timed_out,
                    "a task of {} did not start within {} ({} on {}); wait longer, or ask for less",
                    format_bytes(why.wanted), format_duration(waiters_.at(id)->timeout),
                    to_string(why.reason), device_id(why.device)));
}

bool State::cancel(LeaseId id) {
  const Section section(*this);
  if (!withdraw(id, request_cancelled(id))) return false;
  schedule();
  return true;
}

std::optional<Fault> State::probe(DeviceSlot device) const {
  if (!settings_.probe) return std::nullopt;
  std::optional<Fault> fault;
  try {
    fault = settings_.probe(device_id(device));
  } catch (const std::exception& error) {
    fault = doubt(formatted("a probe that threw {}", quote(error.what())));
  } catch (...) {
    fault = doubt("a probe that threw");
  }
  if (fault) fault->devices.push_back(device_id(device));
  return fault;
}

bool State::confirm(const WaiterPtr& waiter, Ticket ticket) {
  const std::optional<Fault> fault = closed_ ? std::nullopt : probe(ticket.device);
  const Section section(*this);
  if (fault) fence(*fault);
  // The ledger decides, not the probe: the device may have been closed meanwhile.
  const bool stands = !closed_ && scheduler_.ledgers()[ticket.device].state() == DeviceState::open;
  if (!stands) {
    give_back(ticket);
    waiter->outcome.reset();
    if (auto queued = enqueue(waiter); !queued) hand_over(waiter, fail(std::move(queued.error())));
  }
  if (fault || !stands) schedule();
  return stands;
}

}  // namespace berth::controller_detail
