#include "scheduler/scheduler.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "scheduler/chooser.hpp"
#include "scheduler/protector.hpp"

namespace berth {
namespace {

constexpr size_t kMaxSpareLeases = 256;

}  // namespace

void Scheduler::set_policy(SchedulerPolicy policy) {
  state_.policy = policy;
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

Result<> Scheduler::submit(Request request) {
  ensure(request.terms.size.amount > 0 && request.device_count > 0, "a request for something");
  const DeviceSet usable = feasibility().usable_by(request);
  if (auto possible = feasibility().check_possible(request, usable); !possible) return possible;
  if (request.grows != 0) {
    if (auto allowed = feasibility().check_growth_quota(request); !allowed) return allowed;
    if (auto safe = feasibility().check_growth(request); !safe) return safe;
  }
  state_.queue.add(std::move(request), usable);
  return {};
}

void Scheduler::set_priority(LeaseId id, int priority) {
  if (state_.queue.find(id)->request.priority == priority) return;
  const DeviceSet usable = state_.queue.find(id)->lane->key().usable;
  Request request = state_.queue.take(id);
  request.priority = priority;
  state_.queue.add(std::move(request), usable);
}

Request Scheduler::withdraw(LeaseId id) {
  std::erase_if(state_.protections, [&](const Protection& protection) { return protection.request == id; });
  return state_.queue.take(id);
}

void Scheduler::recheck_waiters(Decisions& decisions) {
  devices_changed_ = false;
  if (state_.book.is_active()) count_all_in(state_.book.quotas());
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

PlacedLease& Scheduler::new_lease(LeaseId id) {
  if (spare_leases_.empty()) {
    const auto [entry, added] = state_.leases.try_emplace(id, PlacedLease{.id = id});
    ensure(added, "a new lease id");
    return entry->second;
  }
  SchedulerState::Leases::node_type& node = spare_leases_.back();
  node.key() = node.mapped().id = id;
  node.mapped().holds.clear();
  node.mapped().ram = 0;
  const auto outcome = state_.leases.insert(std::move(node));
  spare_leases_.pop_back();
  ensure(outcome.inserted, "a new lease id");
  return outcome.position->second;
}

void Scheduler::restore(PlacedLease lease) {
  PlacedLease& stored = new_lease(lease.id);
  stored = std::move(lease);
  open_accounts(stored);
}

void Scheduler::open_accounts(PlacedLease& lease) {
  for (const Hold& hold : lease.holds) {
    state_.ledgers.at(hold.device)
        .open_account({.lease = lease.id,
                       .terms = lease.terms,
                       .reserved = hold.bytes,
                       .started = lease.started,
                       .admission = state_.next_admission});
    state_.queue.add_held(lease.terms.uid, hold.bytes);
  }
  if (lease.ram > 0) {
    state_.ledgers.at(state_.ram_device)
        .open_account({.lease = lease.id,
                       .terms = state_.ram_terms(lease.terms, lease.ram),
                       .reserved = lease.ram,
                       .started = lease.started,
                       .admission = state_.next_admission});
  }
  count_in_quota(lease);
  ++state_.next_admission;
}

const PlacedLease& Scheduler::take_lease(LeaseId id) {
  auto node = state_.leases.extract(id);
  ensure(!node.empty(), "a held lease");
  for (const Hold& hold : node.mapped().holds) state_.queue.remove_held(node.mapped().terms.uid, hold.bytes);
  state_.book.remove(node.mapped());
  if (spare_leases_.size() == kMaxSpareLeases) spare_leases_.pop_back();
  return spare_leases_.emplace_back(std::move(node)).mapped();
}

void Scheduler::release(LeaseId id, Time now) {
  const PlacedLease& lease = take_lease(id);
  if (lease.ram > 0) state_.ledgers[state_.ram_device].close_account(id, now);
  for (const Hold& hold : lease.holds) {
    Ledger& ledger = state_.ledgers[hold.device];
    const Bytes frozen = ledger.frozen();
    ledger.close_account(id, now);
    if (ledger.frozen() != frozen) note_frozen_change(hold.device);
  }
}

void Scheduler::revoke(LeaseId id) {
  const PlacedLease& lease = take_lease(id);
  if (lease.ram > 0) state_.ledgers[state_.ram_device].cancel_account(id);
  for (const Hold& hold : lease.holds) state_.ledgers[hold.device].cancel_account(id);
}

void Scheduler::expect_end(LeaseId id, Time end) {
  for (const Hold& hold : state_.leases.at(id).holds) state_.ledgers[hold.device].expect_end(id, end);
}

void Scheduler::note_ready(LeaseId id) {
  PlacedLease& lease = state_.leases.at(id);
  state_.book.remove(lease);
  lease.terms.starts_alone = false;
  count_in_quota(lease);
  for (const Hold& hold : lease.holds) state_.ledgers[hold.device].note_ready(id);
}

void Scheduler::set_yielded(LeaseId id, bool yielded) {
  for (const Hold& hold : state_.leases.at(id).holds) state_.ledgers[hold.device].set_yielded(id, yielded);
}

Time Scheduler::next_deadline(Time now) const {
  Time deadline = kNever;
  if (state_.queue.empty()) return deadline;
  for (const Ledger& ledger : state_.ledgers) {
    if (ledger.patience_ends() > now) deadline = std::min(deadline, ledger.patience_ends());
  }
  return deadline;
}

std::optional<Eviction> Scheduler::choose_who_makes_way(const FindCandidates& find_candidates,
                                                        Time now) const {
  // Only the front of the queue is worth disturbing anyone for.
  constexpr size_t kWaitersConsidered = 64;
  for (const LeaseId id : order_of_service(kWaitersConsidered)) {
    if (auto eviction = plan_eviction(state_.queue.find(id)->request, shortfalls(id, now), state_.ledgers,
                                      find_candidates))
      return eviction;
  }
  return std::nullopt;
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
  order.resize(std::min(order.size(), limit));
  return order;
}

void Scheduler::count_in_quota(PlacedLease& lease) {
  lease.kept_from_others = 0;
  if (!state_.book.is_active()) return;
  for (const Hold& hold : lease.holds) {
    if (lease.terms.exclusive || lease.terms.starts_alone)
      lease.kept_from_others += less(state_.ledgers[hold.device].ceiling(), hold.bytes);
  }
  state_.book.add(lease);
}

void Scheduler::count_all_in(Quotas quotas) {
  state_.book = QuotaBook(std::move(quotas));
  for (auto& [id, lease] : state_.leases) count_in_quota(lease);
}

void Scheduler::set_quotas(Quotas quotas) {
  if (quotas == state_.book.quotas()) return;
  count_all_in(std::move(quotas));
  devices_changed_ = true;
}

void Scheduler::resize(LeaseId id, Size size, Time now) {
  PlacedLease& lease = state_.leases.at(id);
  state_.book.remove(lease);
  lease.terms.resize(size);
  for (Hold& hold : lease.holds) {
    state_.queue.remove_held(lease.terms.uid, hold.bytes);
    hold.bytes = state_.ledgers[hold.device].resize_account(id, size, now);
    state_.queue.add_held(lease.terms.uid, hold.bytes);
  }
  count_in_quota(lease);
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
  const DeviceSet usable = state_.queue.find(id)->lane->key().usable;
  if (request.head_start.empty() || head_start.empty()) {
    Request moved = state_.queue.take(id);
    moved.head_start = std::move(head_start);
    state_.queue.add(std::move(moved), usable);
  } else {
    // In place, so that its lane keeps its count of passes.
    state_.queue.request(id).head_start = std::move(head_start);
  }
}

void Scheduler::schedule(Time now, Decisions& decisions) {
  if (devices_changed_) recheck_waiters(decisions);
  if (state_.queue.empty()) return;

  // Requests that could use these wait for their readings. Placing them elsewhere, or letting a later request
  // go first, would make the order depend on which driver call happened to return first.
  DeviceSet undecided;
  Chooser chooser(state_, rooms_);
  for (DeviceSlot device = 0; device < state_.ledgers.size(); ++device) {
    undecided[device] = state_.ledgers[device].is_stale(now) && now < state_.ledgers[device].patience_ends();
  }
  for (;;) {
    state_.update_views();
    Protector(state_).update_protections(now);
    const Request* next = chooser.next_to_start(undecided, now);
    if (next == nullptr) return;
    std::vector<Hold> holds = chooser.place(*state_.queue.find(next->id), now);

    DeviceSet chosen;
    for (const Hold& hold : holds) chosen.set(hold.device);
    if (chooser.needs_cooling_bytes(*next, holds)) {
      undecided |= chosen;
      if (next->ram > 0) undecided.set(state_.ram_device);
      decisions.imminent.push_back(next->id);
      continue;
    }
    if (chooser.had_no_choice(holds))
      state_.shortage.note_grant(*next, holds[0].bytes, state_.queue.find(next->id)->lane->key().usable, now);
    const Request request = withdraw(next->id);
    state_.queue.note_grant(request, chosen,
                            state_.policy.max_overtakes == kAnyOvertakes ? 0 : state_.policy.max_overtakes,
                            state_.book.is_active());
    // A head start is charged twice until the next reading, which errs on the safe side.
    if (request.grows == 0) restore({request.id, request.terms, std::move(holds), now, request.ram});
    if (request.grows != 0) resize(request.grows, request.terms.size, now);
    (request.grows == 0 ? decisions.granted : decisions.grown).push_back(request.id);
  }
}

const PlacedLease* Scheduler::start_at_once(const Request& request, Time now) {
  const auto best = Chooser(state_, rooms_).place_at_once(request, now);
  if (!best) return nullptr;
  PlacedLease& lease = new_lease(request.id);
  lease.terms = request.terms;
  lease.holds.push_back({*best, request.terms.size.amount});
  lease.started = now;
  open_accounts(lease);
  return &lease;
}

}  // namespace berth
