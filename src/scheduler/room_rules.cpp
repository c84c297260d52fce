#include "scheduler/room_rules.hpp"

#include <algorithm>

namespace berth {

Room RoomRules::room_on(DeviceSlot device, const Lane::Key& key, LeaseId asker, Time now) const {
  const Ledger& ledger = state_.ledgers_for(key)[device];
  const bool is_stale = ledger.is_stale(now) && ledger.is_stale(now, state_.max_reading_age(key));
  // Cooling bytes count as free while their reading is worth waiting for; schedule() then waits for it.
  const Bytes withheld = now < ledger.patience_ends() ? 0 : ledger.cooling();
  return room_within(is_stale ? 0 : ledger.room(key.unit, key.exclusive, withheld), device, key, asker, now);
}

Room RoomRules::room_at_last_reading(DeviceSlot device, const Lane::Key& key, Time now) const {
  return room_within(state_.ledgers[device].room(key.unit, key.exclusive, 0), device, key, 0, now);
}

Room RoomRules::room_within(std::uint64_t free, DeviceSlot device, const Lane::Key& key, LeaseId asker,
                            Time now) const {
  Room room = beside_protection(free, device, key, asker, now);
  if (const PriorityHold* hold =
          state_.priority_holds.empty() ? nullptr : PriorityRules(state_).tightest_hold(device, key, asker)) {
    const Bytes spare = key.exclusive ? 0 : hold->spare;
    const std::uint64_t most = key.unit == Size::Unit::bytes || spare == 0
                                   ? spare
                                   : share_of(state_.ledgers_for(key)[device].whole(), spare);
    room.any = std::min(room.any, most);
    room.brief = std::min(room.brief, most);
  }
  if (!state_.bookings.empty()) room.booked = bookings_.limits_on(device, key, now);
  if (!state_.looks_past_givers || state_.lease(key.alone) != nullptr) return room;
  // A request that has yet to preempt anyone starts only when their grace is over.
  const Duration delay = state_.policy.max_preempt_grace;
  room.window -= delay;
  for (BookedLimit& limit : room.booked) limit.begins_in -= delay;
  return room;
}

Room RoomRules::beside_protection(std::uint64_t free, DeviceSlot device, const Lane::Key& key, LeaseId asker,
                                  Time now) const {
  const Ledger& ledger = state_.ledgers_for(key)[device];
  const Protection* protection = free == 0 ? nullptr : state_.protection_on(device, key.preemptible);
  if (protection == nullptr || protection->request == asker) return {device, free, 0, {}};

  // The protected request waits for its elders to end in any case, and one that cannot grow might never.
  const Request* alone = key.alone == 0 ? nullptr : &state_.queue.find(key.alone)->request;
  const Ledger::Account* grower = alone != nullptr && alone->holds_while_waiting()
                                      ? state_.ledgers[device].account(alone->grows)
                                      : nullptr;
  if (grower != nullptr && grower->admission < protection->first_newcomer) return {device, free, 0, {}};

  // A claim was admitted beside the protection, or before it, as a lease would have been.
  if (alone != nullptr && alone->has_claim && state_.ledgers[device].account(alone->id) != nullptr)
    return {device, free, 0, {}};

  const Lane::Entry& protected_entry = *state_.queue.find(protection->request);
  const Request& starving = protected_entry.request;
  const Ledger& as_seen =
      state_.cleared_for(key.alone == 0 || starving.has_claim ? protected_entry.lane->key() : key)[device];
  const Terms wanted =
      device == state_.ram_device ? state_.ram_terms(starving.terms, starving.ram) : starving.terms;
  Bytes spare =
      key.exclusive ? 0 : spare_bytes(*protection, wanted, as_seen, state_.policy.protect_horizon, now);
  if (!state_.bookings.empty()) {
    spare = less(spare, bookings_.booked_within(device, protected_entry.lane->key(), wanted.time_limit, now));
    spare = std::max(spare, std::min(bookings_.left_of_own(device, key, now), ledger.capacity()));
  }
  const std::uint64_t any =
      key.unit == Size::Unit::bytes || spare == 0 ? spare : share_of(ledger.whole(), spare);
  if (protection->start_by == kNever) return {device, std::min(any, free), 0, {}};
  return {device, std::min(any, free), free, protection->start_by - now};
}

std::optional<Duration> RoomRules::longest_with_ram(const Lane::Key& key, const Request* asker,
                                                    Time now) const {
  if (key.ram == 0) return kForever;
  if (state_.policy.max_overtakes == 0 && asker != nullptr &&
      precedence_.strictly_ahead(*asker, state_.ram_device, now) != nullptr)
    return std::nullopt;
  const Room room =
      room_on(state_.ram_device,
              {.uid = key.uid, .priority = key.priority, .alone = key.alone, .preemptible = key.preemptible},
              asker == nullptr ? 0 : asker->id, now);
  if (key.ram <= room.any) return kForever;
  return key.ram <= room.brief ? std::optional(room.window) : std::nullopt;
}

}  // namespace berth
