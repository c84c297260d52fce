#include "scheduler/scheduler.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace berth {

void Scheduler::set_policy(SchedulerPolicy policy) {
  state_.policy = policy;
  state_.appetites.set_settle_time(policy.settle_time);
  if (policy.max_overtakes == 0) state_.protections.clear();
}

DeviceSlot Scheduler::add_device(Ledger ledger) {
  ensure(state_.ledgers.size() < kMaxDevices, "room for another device");
  state_.ledgers.push_back(std::move(ledger));
  devices_changed_ = true;
  return static_cast<DeviceSlot>(state_.ledgers.size() - 1);
}

void Scheduler::describe_device(DeviceSlot device, std::string name, DevicePolicy policy) {
  state_.ledgers.at(device).describe(std::move(name), policy);
  devices_changed_ = true;
}

void Scheduler::set_health(DeviceSlot device, DeviceHealth health) {
  state_.fenced[device] = health.fence.has_value();
  state_.ledgers.at(device).set_health(std::move(health));
  devices_changed_ = true;
}

bool Scheduler::needs_reading(DeviceSlot device, Time now) const {
  const Ledger& ledger = state_.ledgers.at(device);
  if (ledger.is_reading()) return false;
  if (ledger.cooling() > 0 && ledger.is_reachable()) return true;
  return ledger.is_stale(now) && std::ranges::any_of(state_.queue.lanes(), [&](const Lane& lane) {
           return state_.devices_needed(lane.key()).test(device);
         });
}

void Scheduler::record(DeviceSlot device, const Reading& reading, Time now) {
  Ledger& ledger = state_.ledgers.at(device);
  const bool was_known = ledger.has_been_read();
  const Bytes old_ceiling = ledger.ceiling();
  ledger.record(reading, now);
  if (!was_known || ledger.ceiling() != old_ceiling) devices_changed_ = true;
}

void Scheduler::record_host(const HostReading& reading, Time now) {
  state_.appetites.note_host(reading, state_.leases, now);
  std::vector<const Terms*> waiting;
  waiting.reserve(state_.queue.lanes().size());
  for (const Lane& lane : state_.queue.lanes()) waiting.push_back(&lane.first().terms);
  state_.appetites.forget_unused_kinds(state_.leases, waiting, now);
}

bool Scheduler::has_paced_waiter() const {
  return std::ranges::any_of(state_.queue.lanes(), [](const Lane& lane) { return lane.key().pace.is_paced; });
}

Result<> Scheduler::submit(Request request) {
  ensure(request.terms.size.amount > 0 && request.device_count > 0, "a request for something");
  const DeviceSet usable = feasibility().usable_by(request);
  if (auto possible = feasibility().check_possible(request, usable); !possible) return possible;
  if (request.grows != 0) {
    if (auto allowed = feasibility().check_growth_quota(request); !allowed) return allowed;
    if (auto safe = feasibility().check_growth(request); !safe) return safe;
  }
  state_.appetites.note_request(request.terms);
  state_.queue.add(std::move(request), usable);
  return {};
}

void Scheduler::set_priority(LeaseId id, int priority) {
  if (state_.queue.find(id)->request.priority == priority) return;
  books().drop_claim(id);
  state_.queue.edit(id, [&](Request& request) { request.priority = priority; });
}

void Scheduler::recheck_waiters(Decisions& decisions) {
  devices_changed_ = false;
  if (state_.book.is_active()) books().count_all_in(state_.book.quotas());
  std::vector<const Request*> waiters;
  for (const Lane& lane : state_.queue.lanes()) lane.list(waiters);
  for (const Request* waiter : waiters) {
    const LeaseId id = waiter->id;
    const DeviceSet usable = feasibility().usable_by(*waiter);
    if (auto possible = feasibility().check_possible(*waiter, usable); !possible) {
      withdraw(id);
      decisions.refused.emplace_back(id, std::move(possible.error()));
    } else if (usable != state_.queue.find(id)->lane->key().usable) {
      state_.queue.add(state_.queue.take(id), usable);
    }
  }
}

void Scheduler::restore(PlacedLease lease) {
  state_.appetites.note_request(lease.terms);
  books().restore(std::move(lease), state_.next_admission++);
}

void Scheduler::note_grant_elsewhere(LeaseId id, Time arrived) {
  const PlacedLease& lease = state_.leases.at(id);
  DeviceSet devices;
  for (const Hold& hold : lease.holds) devices.set(hold.device);
  state_.queue.note_grant(
      {.id = id, .terms = lease.terms, .priority = lease.priority, .arrived = arrived, .ram = lease.ram},
      devices, state_.policy.max_overtakes);
}

void Scheduler::release(LeaseId id, Time now) {
  const PlacedLease& lease = books().take_lease(id);
  if (state_.appetites.is_in_use()) state_.appetites.note_end(lease, now);
  if (lease.ram > 0) state_.ledgers[state_.ram_device].close_account(id, now);
  for (const Hold& hold : lease.holds) {
    Ledger& ledger = state_.ledgers[hold.device];
    const Bytes frozen = ledger.frozen();
    ledger.close_account(id, now);
    if (ledger.frozen() != frozen) note_frozen_change(hold.device);
  }
}

void Scheduler::expect_end(LeaseId id, Time end) {
  for (const Hold& hold : state_.leases.at(id).holds) state_.ledgers[hold.device].expect_end(id, end);
}

void Scheduler::set_time_limit(LeaseId id, Duration time_limit) {
  state_.leases.at(id).terms.time_limit = time_limit;
  for (Ledger& ledger : state_.ledgers) {
    if (ledger.account(id) != nullptr) ledger.set_time_limit(id, time_limit);
  }
}

void Scheduler::set_yielded(LeaseId id, bool yielded) {
  for (const Hold& hold : state_.leases.at(id).holds) state_.ledgers[hold.device].set_yielded(id, yielded);
}

void Scheduler::set_offer(LeaseId id, std::optional<WayOffer> offer) {
  PlacedLease& lease = state_.leases.at(id);
  if (std::exchange(lease.offer, offer) != offer) state_.review_giver(lease);
}

void Scheduler::let_free_foreign(LeaseId id) {
  if (!state_.queue.find(id)->request.frees_foreign)
    state_.queue.edit(id, [](Request& request) { request.frees_foreign = true; });
}

Time Scheduler::next_deadline(Time now) const {
  Time deadline = WayPlanner(state_, now).next_booking_time();
  if (state_.queue.empty()) return deadline;
  for (const Ledger& ledger : state_.ledgers) {
    if (ledger.patience_ends() > now) deadline = std::min(deadline, ledger.patience_ends());
  }
  return deadline;
}

std::vector<LeaseId> Scheduler::order_of_service(size_t limit) const {
  Bytes whole = 0;
  for (DeviceSlot device = 0; device < state_.ledgers.size(); ++device) {
    if (device != state_.ram_device) whole = std::max(whole, state_.ledgers[device].whole());
  }
  std::vector<LeaseId> order = state_.queue.fair_order(whole, limit);
  for (const Protection& protection : state_.protections) {
    if (order.size() < state_.queue.size() && std::ranges::count(order, protection.request) == 0)
      order.push_back(protection.request);
  }
  std::stable_partition(order.begin(), order.end(), [&](LeaseId id) {
    return std::ranges::find(state_.protections, id, &Protection::request) != state_.protections.end();
  });
  std::stable_partition(order.begin(), order.end(),
                        [&](LeaseId id) { return !state_.queue.find(id)->request.terms.preemptible; });
  order.resize(std::min(order.size(), limit));
  return order;
}

void Scheduler::set_quotas(Quotas quotas) {
  if (quotas == state_.book.quotas()) return;
  books().count_all_in(std::move(quotas));
  devices_changed_ = true;
}

void Scheduler::freeze(LeaseId id, Bytes resident, Time now) {
  resize(id, Size::of_bytes(resident), now);
  for (const Hold& hold : state_.leases.at(id).holds) {
    state_.ledgers[hold.device].freeze_account(id);
    note_frozen_change(hold.device);
  }
}

// Rechecking visits every waiter, so the lanes are asked first whether any could gain or lose the device.
void Scheduler::note_frozen_change(DeviceSlot device) {
  const Ledger& ledger = state_.ledgers[device];
  for (const Lane& lane : state_.queue.lanes()) {
    const Bytes largest = ledger.bytes_for({lane.key().unit, lane.largest()});
    if (!lane.key().usable[device] || largest > less(ledger.ceiling(), ledger.frozen()))
      devices_changed_ = true;
  }
}

void Scheduler::set_head_start(LeaseId id, std::vector<Hold> head_start) {
  const Request& request = state_.queue.find(id)->request;
  if (request.head_start == head_start) return;
  if (request.head_start.empty() || head_start.empty()) {
    state_.queue.edit(id, [&](Request& moved) { moved.head_start = std::move(head_start); });
  } else {
    // In place, so that its lane keeps its count of passes.
    state_.queue.request(id).head_start = std::move(head_start);
  }
}

void Scheduler::schedule(Time now, Decisions& decisions) {
  if (devices_changed_) recheck_waiters(decisions);
  if (!state_.bookings.empty()) keep_bookings(now, decisions);
  if (!state_.queue.empty()) Round(state_, rooms_, now, decisions).run();
}

void Scheduler::keep_bookings(Time now, Decisions& decisions) {
  state_.bookings_seen = now;
  std::erase_if(state_.bookings, [&](const Booking& booking) { return booking.ends <= now; });
  if (state_.givers.empty()) return;
  // A job that is in the way of two bookings has to leave for the earlier one.
  std::ranges::stable_sort(state_.bookings, {}, &Booking::starts);
  for (const MakingWay& due : WayPlanner(state_, now).due_for_bookings()) {
    set_course(due.giver.id, Course::leaves);
    decisions.making_way.push_back(due);
  }
}

const PlacedLease* Scheduler::start_at_once(const Request& request, Time now) {
  const auto best = Chooser(state_, rooms_).place_at_once(request, now);
  if (!best) return nullptr;
  PlacedLease& lease = books().new_lease(request.id);
  lease.terms = request.terms;
  lease.holds.push_back({*best, request.terms.size.amount});
  lease.started = now;
  lease.priority = request.priority;
  books().open_accounts(lease, state_.next_admission++);
  return &lease;
}

}  // namespace berth
