#include "scheduler/growth_rules.hpp"

#include <algorithm>
#include <map>

namespace berth {

Bytes GrowthRules::held_for_others(LeaseId id, DeviceSlot device, Time now) const {
  const Ledger& ledger = state_.ledgers[device];
  std::map<std::optional<Uid>, Bytes> leased;
  std::map<std::optional<Uid>, Bytes> booked;
  for (const Ledger::Account& account : ledger.accounts()) {
    if (account.lease == id || gone_.contains(account.lease)) continue;
    if (account.terms.exclusive) return kMaxBytes;
    leased[account.terms.uid] += account.charge();
  }
  for (const Booking& booking : state_.bookings) {
    if (booking.covers(now) && booking.owner != state_.lease(id)->terms.uid)
      booked[booking.owner] += booking.bytes_on(device);
  }
  // A user's leases lie inside their own booking, as far as they fit there.
  for (const auto& [owner, bytes] : booked) leased[owner] = std::max(leased[owner], bytes);
  Bytes held = 0;
  for (const auto& [owner, bytes] : leased) held = std::min(held + bytes, kMaxBytes);
  return held;
}

Bytes GrowthRules::most_for(LeaseId id, DeviceSlot device, Time now) const {
  const Ledger& ledger = state_.ledgers[device];
  const Bytes held = held_for_others(id, device, now);
  if (held == 0) return kMaxBytes;
  Bytes unleased = ledger.foreign();
  for (const Reading::LeaseUse& stray : ledger.strays()) unleased += stray.lease == id ? 0 : stray.bytes;
  // The headroom stays free for what no guard can refuse, such as a context that it cannot measure.
  return less(ledger.usable(), held + unleased + ledger.headroom());
}

bool GrowthRules::could_reserve(LeaseId id, Bytes bytes, Time now) const {
  const PlacedLease& lease = *state_.lease(id);
  if (state_.book.is_active() && !lease.terms.preemptible &&
      bytes * lease.holds.size() > state_.book.allowance(lease.terms.uid, &lease).left.vram)
    return false;
  return std::ranges::all_of(lease.holds, [&](const Hold& hold) {
    const Ledger& ledger = state_.ledgers[hold.device];
    return ledger.is_reachable() && bytes <= most_for(id, hold.device, now) &&
           bytes + held_for_others(id, hold.device, now) <= ledger.for_leases();
  });
}

std::set<LeaseId> GrowthRules::making_way_for(LeaseId id) const {
  const PlacedLease& grower = *state_.lease(id);
  const Lane::Key key{
      .uid = grower.terms.uid, .priority = grower.priority, .preemptible = grower.terms.preemptible};
  std::set<LeaseId> found;
  for (const LeaseId other : state_.givers) {
    const Course course = SchedulerState::course_for(*state_.lease(other), key);
    if (course == Course::leaves || course == Course::unloads) found.insert(other);
  }
  return found;
}

}  // namespace berth
