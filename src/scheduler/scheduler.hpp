#pragma once

#include <span>
#include <tuple>
#include <unordered_map>

#include "scheduler/explainer.hpp"
#include "scheduler/feasibility.hpp"
#include "scheduler/growth_rules.hpp"
#include "scheduler/lengthening_rules.hpp"
#include "scheduler/outlook.hpp"
#include "scheduler/round.hpp"

namespace berth {

/// Decides which request starts, where and when. Feed it events, then call schedule(); it never acts alone.
class Scheduler {
 public:
  explicit Scheduler(SchedulerPolicy policy = {}) { set_policy(policy); }
  void set_policy(SchedulerPolicy policy);
  /// Leases stay; waiters that are now above their quota are refused by the next schedule().
  void set_quotas(Quotas quotas);
  [[nodiscard]] const QuotaBook& quota_book() const { return state_.book; }

  DeviceSlot add_device(Ledger ledger);
  /// Requests' `ram` is charged to this device, and nothing is placed on it.
  void set_ram_device(DeviceSlot device) { state_.ram_device = device; }
  void describe_device(DeviceSlot device, std::string name, DevicePolicy policy);
  [[nodiscard]] std::span<const Ledger> ledgers() const { return state_.ledgers; }

  /// Waiters that are left with only fenced devices are refused by the next schedule().
  void set_health(DeviceSlot device, DeviceHealth health);
  /// While it is closed, only requests that ignore it start.
  void set_gate_closed(bool closed) { state_.gate_closed = closed; }
  void set_bookings(std::vector<Booking> bookings) { state_.bookings = std::move(bookings); }

  /// True if a decision hangs on a new reading of the device, and none is under way.
  [[nodiscard]] bool needs_reading(DeviceSlot device, Time now) const;
  void begin_reading(DeviceSlot device, Time now) { state_.ledgers.at(device).begin_reading(now); }
  void record(DeviceSlot device, const Reading& reading, Time now);
  void record_failure(DeviceSlot device, Time now) { state_.ledgers.at(device).record_failure(now); }

  void record_loads(DeviceSlot device, const LoadReading& reading, Time now) {
    state_.appetites.note_loads(device, reading, state_.leases, now);
  }
  void record_host(const HostReading& reading, Time now);
  /// For another broker's lease. The `ram` is what it has yet to take.
  void set_appetite(LeaseId id, const Appetite& appetite) { state_.appetites.set_given(id, appetite); }
  [[nodiscard]] const Appetites& appetites() const { return state_.appetites; }
  [[nodiscard]] bool has_paced_waiter() const;

  /// Queues the request, unless it could never be granted.
  [[nodiscard]] Result<> submit(Request request);
  /// The refusal that submit() would give, if it is not for a device's health, which can change.
  [[nodiscard]] Result<> check(const Request& request) const {
    return feasibility().check_possible(
        request, feasibility().large_enough_for(request) & feasibility().ever_within_quota(request));
  }
  void set_priority(LeaseId id, int priority);
  /// What submit() and schedule() would do, for one device when nobody waits, without queueing or allocating.
  /// Null, with nothing changed, if it takes those two to decide.
  [[nodiscard]] const PlacedLease* start_at_once(const Request& request, Time now);
  Request withdraw(LeaseId id) { return books().withdraw(id); }
  void release(LeaseId id, Time now);
  /// Undoes a grant under which nothing ran.
  void revoke(LeaseId id) { books().revoke(id); }
  /// Takes back a lease that was granted before a restart, whether or not it fits.
  void restore(PlacedLease lease);
  /// Counts a lease that another broker has just granted as its user's turn, and as a pass of those who came
  /// before `arrived`.
  void note_grant_elsewhere(LeaseId id, Time arrived);
  /// Takes back the device's untracked credit from before a restart.
  void restore_credit(DeviceSlot device, Bytes bytes) { state_.ledgers.at(device).restore_credit(bytes); }

  /// At once, whether or not it fits. To grow in turn, submit a request that `grows` it, and withdraw that
  /// before the lease is released.
  void resize(LeaseId id, Size size, Time now) { books().resize(id, size, now); }
  /// Shrinks a lease to what stays resident, and stops counting it as a job. Waiters that no longer fit
  /// beside the frozen leases are refused by the next schedule().
  void freeze(LeaseId id, Bytes resident, Time now);
  void set_head_start(LeaseId id, std::vector<Hold> head_start);
  /// For a lease with no time limit, whose end is planned but can be put off.
  void expect_end(LeaseId id, Time end);
  /// At once. Ask lengthening_rules() first whether that breaks a promise.
  void set_time_limit(LeaseId id, Duration time_limit);
  [[nodiscard]] LengtheningRules lengthening_rules(LeaseId id) const { return {state_, id}; }
  void note_ready(LeaseId id) { books().note_ready(id); }
  /// For a server that has unloaded: a whole GPU can be had beside it.
  void set_yielded(LeaseId id, bool yielded);
  /// The lease is charged at least that much on the device, until this is called again.
  void set_growth(LeaseId id, DeviceSlot device, Bytes bytes) {
    state_.ledgers.at(device).set_growth(id, bytes);
  }
  [[nodiscard]] GrowthRules growth_rules(std::set<LeaseId> gone = {}) const {
    return {state_, std::move(gone)};
  }
  /// Says how the lease can make way from now on, apart from being preempted.
  void set_offer(LeaseId id, std::optional<WayOffer> offer);
  void set_foreign_offers(std::vector<ForeignOffer> offers) { state_.foreign_offers = std::move(offers); }
  /// These two set a waiter's `frees_foreign` and `may_claim`.
  void let_free_foreign(LeaseId id);
  void set_may_claim(LeaseId id, bool may_claim) { state_.queue.request(id).may_claim = may_claim; }
  /// For a lease or a foreign offer that was told to make way by someone else, has done so, or has failed to.
  void set_course(LeaseId id, Course course) { state_.set_course(id, course); }
  [[nodiscard]] bool can_make_way() const { return state_.can_make_way(); }

  /// Grants all that can start now, and refuses waiters that no longer ever can.
  void schedule(Time now, Decisions& decisions);
  /// When to call schedule() again if no event comes first.
  [[nodiscard]] Time next_deadline(Time now) const;

  [[nodiscard]] size_t waiting_count() const { return state_.queue.size(); }
  [[nodiscard]] bool is_waiting(LeaseId id) const { return state_.queue.find(id) != nullptr; }
  [[nodiscard]] const Request& request(LeaseId waiter) const { return state_.queue.find(waiter)->request; }
  [[nodiscard]] const std::vector<LeaseId>& claims() const { return state_.claims; }
  [[nodiscard]] const DeviceSet& usable_by(LeaseId waiter) const {
    return state_.queue.find(waiter)->lane->key().usable;
  }
  [[nodiscard]] const PlacedLease* lease(LeaseId id) const { return state_.lease(id); }
  [[nodiscard]] const std::vector<Protection>& protections() const { return state_.protections; }
  /// The waiters for whose sake others are kept out, under strict order or by a claim too.
  [[nodiscard]] std::vector<LeaseId> protectors(Time now) const { return Precedence(state_).protectors(now); }
  [[nodiscard]] std::vector<LeaseId> order_of_service(size_t limit = SIZE_MAX) const;
  [[nodiscard]] bool starts_in_order() const { return berth::starts_in_order(state_); }
  [[nodiscard]] Opening opening_on(DeviceSlot device, Uid uid, Time now) const {
    return berth::opening_on(state_, device, uid, now);
  }
  [[nodiscard]] Explanation explain(LeaseId id, Time now,
                                    Explainer::Readings readings = Explainer::Readings::fresh) const {
    return Explainer(state_).explain(id, now, readings);
  }

 private:
  [[nodiscard]] Feasibility feasibility() const { return Feasibility(state_); }
  void recheck_waiters(Decisions& decisions);
  [[nodiscard]] Bookkeeper books() { return Bookkeeper(state_); }
  void keep_bookings(Time now, Decisions& decisions);
  void note_frozen_change(DeviceSlot device);

  SchedulerState state_;
  bool devices_changed_ = false;
  /// The Chooser's scratch, which is kept only to spare allocations.
  std::vector<Room> rooms_;
};

}  // namespace berth
