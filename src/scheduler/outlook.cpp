#include "scheduler/outlook.hpp"

#include <algorithm>

#include "scheduler/room_rules.hpp"

namespace berth {
namespace {

// For a device that admits no lease at all.
std::optional<Opening> why_it_is_shut(const Ledger& ledger) {
  if (ledger.state() == DeviceState::drained) return Opening{0, WaitReason::drained};
  if (ledger.state() != DeviceState::open) return Opening{0, WaitReason::unreachable};
  if (ledger.is_shut_by_compute_mode()) return Opening{0, WaitReason::compute_mode};
  for (const Ledger::Account& account : ledger.accounts()) {
    if (account.terms.exclusive)
      return Opening{0, account.is_claim ? WaitReason::earlier_request : WaitReason::leases, account.lease};
  }
  if (ledger.is_at_job_cap())
    return Opening{
        0, ledger.compute_mode() == ComputeMode::shared ? WaitReason::job_cap : WaitReason::compute_mode};
  if (ledger.starting_alone() != 0) return Opening{0, WaitReason::start_alone, ledger.starting_alone()};
  return std::nullopt;
}

// The waiter that a new request may not pass under strict order, or zero.
LeaseId first_in_strict_order(const SchedulerState& state, DeviceSlot device, Time now) {
  if (state.policy.max_overtakes != 0) return 0;
  for (const LeaseId id : Precedence(state).protectors(now)) {
    const Lane::Entry* entry = state.queue.find(id);
    if (entry != nullptr && !entry->request.terms.preemptible &&
        state.devices_needed(entry->lane->key())[device])
      return id;
  }
  return 0;
}

}  // namespace

Opening opening_on(const SchedulerState& state, DeviceSlot device, Uid uid, Time now) {
  const Ledger& ledger = state.ledgers[device];
  if (const auto shut = why_it_is_shut(ledger)) return *shut;
  if (state.gate_closed && device != state.ram_device) return {0, WaitReason::gate};
  const Lane::Key key{.uid = uid};
  Opening opening{ledger.available()};
  if (const auto claim = std::ranges::find(ledger.accounts(), true, &Ledger::Account::is_claim);
      claim != ledger.accounts().end())
    opening = {opening.bytes, WaitReason::earlier_request, claim->lease};
  const auto limit_to = [&](Bytes bytes, WaitReason reason, LeaseId behind) {
    if (bytes < opening.bytes) opening = {bytes, reason, behind};
  };
  const Room room = RoomRules(state).room_at_last_reading(device, key, now);
  for (const BookedLimit& limit : room.booked) {
    if (limit.is_reached(state.policy.default_time_limit))
      limit_to(limit.amount, WaitReason::booking, limit.booking);
  }
  if (const PriorityHold* hold = PriorityRules(state).tightest_hold(device, key, 0))
    limit_to(hold->spare, WaitReason::earlier_request, hold->waiter);
  if (const Protection* protection = state.protection_on(device, false))
    limit_to(room.any, WaitReason::earlier_request, protection->request);
  if (const LeaseId first = first_in_strict_order(state, device, now))
    limit_to(BookingRules(state).left_of_own(device, key, now), WaitReason::earlier_request, first);
  return opening;
}

bool starts_in_order(const SchedulerState& state) {
  if (state.queue.size() <= 1) return true;
  // These two treat equal requests differently by their users and their time limits.
  const bool has_rules_by_user = state.book.is_active() && state.queue.lanes().size() > 1;
  if (has_rules_by_user || !state.bookings.empty()) return false;
  const Lane& first = state.queue.lanes().front();
  const auto needs = [](const Lane& lane) {
    const Lane::Key& key = lane.key();
    return std::tuple(key.unit, lane.largest(), key.exclusive, key.device_count, key.usable, key.ram,
                      key.ignores_gate, key.preemptible, key.alone);
  };
  return std::ranges::all_of(state.queue.lanes(), [&](const Lane& lane) {
    const auto is_smaller = [&](std::uint64_t amount, Duration) { return amount < lane.largest(); };
    return needs(lane) == needs(first) && lane.oldest(is_smaller) == nullptr;
  });
}

}  // namespace berth
