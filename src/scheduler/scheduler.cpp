#include "scheduler/scheduler.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "scheduler/protector.hpp"

namespace berth {
namespace {

constexpr size_t kMaxSpareLeases = 256;

/// While it lasts, the rules see the ledgers as they would be once all had made way that can.
class LookPastPreemption {
 public:
  explicit LookPastPreemption(SchedulerState& state) : state_(state) { state_.looks_past_preemption = true; }
  LookPastPreemption(const LookPastPreemption&) = delete;
  LookPastPreemption& operator=(const LookPastPreemption&) = delete;
  ~LookPastPreemption() { state_.looks_past_preemption = false; }

 private:
  SchedulerState& state_;
};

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
  drop_claim(id);
  const DeviceSet usable = state_.queue.find(id)->lane->key().usable;
  Request request = state_.queue.take(id);
  request.priority = priority;
  state_.queue.add(std::move(request), usable);
}

Request Scheduler::withdraw(LeaseId id) {
  drop_claim(id);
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
  node.mapped().course = Course::runs;
  const auto outcome = state_.leases.insert(std::move(node));
  spare_leases_.pop_back();
  ensure(outcome.inserted, "a new lease id");
  return outcome.position->second;
}

void Scheduler::restore(PlacedLease lease) { restore(std::move(lease), state_.next_admission++); }

void Scheduler::restore(PlacedLease lease, std::uint64_t admission) {
  PlacedLease& stored = new_lease(lease.id);
  stored = std::move(lease);
  open_accounts(stored, admission);
}

void Scheduler::open_accounts(PlacedLease& lease, std::uint64_t admission) {
  const bool is_claim = lease.course == Course::is_claim;
  if (lease.terms.preemptible) ++state_.preemptible_leases;
  for (const Hold& hold : lease.holds) {
    state_.ledgers.at(hold.device)
        .open_account({.lease = lease.id,
                       .terms = lease.terms,
                       .reserved = hold.bytes,
                       .started = lease.started,
                       .admission = admission,
                       .is_claim = is_claim});
    state_.queue.add_held(lease.terms.party(), hold.bytes);
  }
  if (lease.ram > 0) {
    state_.ledgers.at(state_.ram_device)
        .open_account({.lease = lease.id,
                       .terms = state_.ram_terms(lease.terms, lease.ram),
                       .reserved = lease.ram,
                       .started = lease.started,
                       .admission = admission,
                       .is_claim = is_claim});
  }
  count_in_quota(lease);
}

const PlacedLease& Scheduler::take_lease(LeaseId id) {
  auto node = state_.leases.extract(id);
  ensure(!node.empty(), "a held lease");
  for (const Hold& hold : node.mapped().holds)
    state_.queue.remove_held(node.mapped().terms.party(), hold.bytes);
  state_.book.remove(node.mapped());
  if (node.mapped().terms.preemptible) --state_.preemptible_leases;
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

void Scheduler::set_course(LeaseId id, Course course) { state_.leases.at(id).course = course; }

Time Scheduler::next_deadline(Time now) const {
  Time deadline = Preemptor(state_).next_booking_time(now);
  if (state_.queue.empty()) return deadline;
  for (const Ledger& ledger : state_.ledgers) {
    if (ledger.patience_ends() > now) deadline = std::min(deadline, ledger.patience_ends());
  }
  return deadline;
}

std::optional<Eviction> Scheduler::choose_who_makes_way(const FindCandidates& find_candidates, Time now) {
  // Only the front of the queue is worth disturbing anyone for.
  constexpr size_t kWaitersConsidered = 64;
  state_.update_views();
  for (const LeaseId id : order_of_service(kWaitersConsidered)) {
    const Request& request = state_.queue.find(id)->request;
    if (auto eviction = plan_eviction(request, shortfalls(id, now), state_.ledgers, find_candidates))
      return eviction;
    if (!state_.has_preemption()) continue;
    const LookPastPreemption look(state_);
    if (auto eviction = plan_eviction(request, shortfalls(id, now), state_.ledgers, find_candidates))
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
  std::stable_partition(order.begin(), order.end(),
                        [&](LeaseId id) { return !state_.queue.find(id)->request.terms.preemptible; });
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
    state_.queue.remove_held(lease.terms.party(), hold.bytes);
    hold.bytes = state_.ledgers[hold.device].resize_account(id, size, now);
    state_.queue.add_held(lease.terms.party(), hold.bytes);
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
  if (!state_.bookings.empty()) keep_bookings(now, decisions);
  if (state_.queue.empty()) return;

  // Requests that could use these wait for their readings. Placing them elsewhere, or letting a later request
  // go first, would make the order depend on which driver call happened to return first.
  Round round;
  Chooser chooser(state_, rooms_);
  for (DeviceSlot device = 0; device < state_.ledgers.size(); ++device) {
    round.undecided[device] =
        state_.ledgers[device].is_stale(now) && now < state_.ledgers[device].patience_ends();
  }
  drop_hopeless_claims(chooser, now);
  while (const Request* next = choose_next(chooser, round, now, decisions)) {
    std::vector<Hold> holds = chooser.place(*state_.queue.find(next->id), now);
    if (chooser.needs_cooling_bytes(*next, holds)) {
      for (const Hold& hold : holds) round.undecided.set(hold.device);
      if (next->ram > 0) round.undecided.set(state_.ram_device);
      decisions.imminent.push_back(next->id);
      continue;
    }
    if (chooser.had_no_choice(holds))
      state_.shortage.note_grant(*next, holds[0].bytes, state_.queue.find(next->id)->lane->key().usable, now);
    grant(next->id, std::move(holds), now, decisions);
  }
}

const Request* Scheduler::choose_next(Chooser& chooser, Round& round, Time now, Decisions& decisions) {
  for (;;) {
    state_.update_views();
    Protector(state_).update_protections(now);
    for (const LeaseId id : state_.claims) {
      const Lane::Entry& entry = *state_.queue.find(id);
      if ((state_.devices_needed(entry.lane->key()) & round.undecided).none() &&
          chooser.fits(entry.request, now))
        return &entry.request;
    }
    const auto [next, must_preempt] = first_in_turn(chooser, round, now);
    if (!must_preempt) return next;
    const DeviceSet needed = state_.devices_needed(state_.queue.find(next->id)->lane->key());
    DeviceSet& held = next->terms.preemptible ? round.held_by_preemptible : round.held;
    if (!make_way_for(*next, chooser, now, decisions)) held |= needed;
  }
}

std::pair<const Request*, bool> Scheduler::first_in_turn(Chooser& chooser, const Round& round, Time now) {
  const auto first_of = [&](bool preemptible, const DeviceSet& undecided, const DeviceSet& held) {
    const Request* next = nullptr;
    // The order of service is that of a host on which those who can make way are not there at all.
    if (state_.has_preemption()) {
      const LookPastPreemption look(state_);
      next = chooser.next_to_start(preemptible, undecided | held, now);
    }
    if (next != nullptr) return std::pair(next, !chooser.fits(*next, now));
    return std::pair(chooser.next_to_start(preemptible, undecided, now), false);
  };
  const auto ordinary = first_of(false, round.undecided, round.held);
  if (ordinary.first != nullptr || state_.queue.empty() || !state_.queue.lanes().back().key().preemptible)
    return ordinary;
  // A preemptible job must not take what an ordinary request is about to be given.
  DeviceSet wanted = round.undecided | round.held;
  for (const Lane& lane : state_.queue.lanes()) {
    const DeviceSet needed = state_.devices_needed(lane.key());
    if (!lane.key().preemptible && (needed & round.undecided).any()) wanted |= needed;
  }
  return first_of(true, wanted, round.held_by_preemptible);
}

bool Scheduler::make_way_for(const Request& request, Chooser& chooser, Time now, Decisions& decisions) {
  const LeaseId id = request.id;
  if (request.is_optional || (unloading_.is_pending && unloading_.is_pending(id))) return false;
  if (unloading_.find_candidates &&
      plan_eviction(request, shortfalls(id, now), state_.ledgers, unloading_.find_candidates)) {
    decisions.prefers_unloading = true;
    return false;
  }
  std::optional<Preemptor::Plan> plan;
  if (const LookPastPreemption look(state_); chooser.fits(request, now))
    plan =
        Preemptor(state_).plan(request, chooser.devices_with_room(request.terms), chooser.allowance(), now);
  if (!plan) return false;
  for (const LeaseId victim : plan->victims) {
    if (state_.lease(victim)->course == Course::is_claim) {
      drop_claim(victim);
    } else {
      set_course(victim, Course::leaves);
      decisions.preempted.push_back({victim, id});
    }
  }
  add_claim(id, std::move(plan->holds), now);
  return true;
}

// A claim is charged like a lease, so no rule has to know of it to leave its memory alone.
void Scheduler::add_claim(LeaseId id, std::vector<Hold> holds, Time now) {
  const DeviceSet usable = state_.queue.find(id)->lane->key().usable;
  Request request = state_.queue.take(id);
  PlacedLease claim{
      id, request.terms,    std::move(holds), now + state_.policy.max_preempt_grace, request.ram,
      0,  request.priority, Course::is_claim};
  claim.terms.untracked = claim.terms.starts_alone = false;
  for (Hold& hold : claim.holds) {
    if (const Ledger::Account* grown = state_.ledgers[hold.device].account(request.grows))
      hold.bytes = less(hold.bytes, grown->charge());
  }
  restore(std::move(claim));
  state_.claims.push_back(id);
  request.has_claim = true;
  state_.queue.add(std::move(request), usable);
}

void Scheduler::drop_claim(LeaseId id) {
  if (std::erase(state_.claims, id) == 0) return;
  revoke(id);
  const DeviceSet usable = state_.queue.find(id)->lane->key().usable;
  Request request = state_.queue.take(id);
  request.has_claim = false;
  state_.queue.add(std::move(request), usable);
}

// Its waiter then takes its turn again, and may preempt others.
void Scheduler::drop_hopeless_claims(Chooser& chooser, Time now) {
  for (const LeaseId id : std::vector(state_.claims)) {
    state_.update_views();
    const Lane::Entry& entry = *state_.queue.find(id);
    const std::vector<Hold>& holds = state_.lease(id)->holds;
    const auto is_stale = [&](DeviceSlot device) { return state_.ledgers[device].is_stale(now); };
    const bool is_unknown = std::ranges::any_of(holds, is_stale, &Hold::device) ||
                            (entry.request.ram > 0 && is_stale(state_.ram_device));
    bool has_hope = !state_.is_gated(*entry.lane);
    if (has_hope && !is_unknown) {
      const LookPastPreemption look(state_);
      has_hope =
          chooser.fits(entry.request, now) && Preemptor(state_).needs_nobody_else(entry.request, holds);
      const DeviceSet with_room = chooser.devices_with_room(entry.request.terms);
      has_hope =
          has_hope && std::ranges::all_of(holds, [&](const Hold& hold) { return with_room[hold.device]; });
    }
    if (!has_hope) drop_claim(id);
  }
}

void Scheduler::keep_bookings(Time now, Decisions& decisions) {
  state_.bookings_seen = now;
  std::erase_if(state_.bookings, [&](const Booking& booking) { return booking.ends <= now; });
  if (state_.preemptible_leases == 0) return;
  for (const Preemption& due : Preemptor(state_).due_for_bookings(now)) {
    set_course(due.victim, Course::leaves);
    decisions.preempted.push_back(due);
  }
}

void Scheduler::grant(LeaseId id, std::vector<Hold> holds, Time now, Decisions& decisions) {
  DeviceSet chosen;
  for (const Hold& hold : holds) chosen.set(hold.device);
  // To a protection that began since its claim, it is no newcomer.
  const Ledger::Account* claim =
      state_.claims.empty() ? nullptr : state_.ledgers[holds[0].device].account(id);
  const std::uint64_t admission = claim != nullptr ? claim->admission : state_.next_admission++;
  const Request request = withdraw(id);
  state_.queue.note_grant(request, chosen,
                          state_.policy.max_overtakes == kAnyOvertakes ? 0 : state_.policy.max_overtakes,
                          state_.book.is_active());
  // A head start is charged twice until the next reading, which errs on the safe side.
  if (request.grows == 0)
    restore({id, request.terms, std::move(holds), now, request.ram, 0, request.priority}, admission);
  if (request.grows != 0) resize(request.grows, request.terms.size, now);
  (request.grows == 0 ? decisions.granted : decisions.grown).push_back(id);
}

const PlacedLease* Scheduler::start_at_once(const Request& request, Time now) {
  const auto best = Chooser(state_, rooms_).place_at_once(request, now);
  if (!best) return nullptr;
  PlacedLease& lease = new_lease(request.id);
  lease.terms = request.terms;
  lease.holds.push_back({*best, request.terms.size.amount});
  lease.started = now;
  lease.priority = request.priority;
  open_accounts(lease, state_.next_admission++);
  return &lease;
}

}  // namespace berth
