#include "scheduler/state.hpp"

#include <algorithm>

namespace berth {

// Such a request is judged like any other, against ledgers from which its own memory has been taken out.
void SchedulerState::update_views() {
  views.clear();
  cleared_views.clear();
  for (const Lane& lane : queue.lanes()) {
    if (lane.key().alone == 0) continue;
    const Request& request = queue.find(lane.key().alone)->request;
    std::vector<Ledger>& view = views[request.id] = ledgers;
    for (const Hold& held : request.head_start) {
      view[held.device].disregard_foreign(held.bytes);
      view[held.device].disregard_own_process();
    }
    // Its own claim is not in its way, and nor is a later one on the same devices.
    for (Ledger& ledger : view) {
      if (ledger.account(request.id) == nullptr) continue;
      for (auto claim = std::ranges::find(claims, request.id); claim != claims.end(); ++claim)
        ledger.disregard_account(*claim);
    }
    if (request.grows == 0) continue;
    for (const Hold& hold : leases.at(request.grows).holds)
      view[hold.device].disregard_account(request.grows);
  }
}

std::span<const Ledger> SchedulerState::ledgers_for(const Lane::Key& key) const {
  return looks_past_givers ? cleared_for(key) : present_for(key);
}

bool SchedulerState::offers(const PlacedLease& lease, Way way, const Lane::Key& key) {
  if (lease.course == Course::leaves || lease.course == Course::is_stuck) return false;
  if (way == Way::preempt) {
    return lease.terms.preemptible &&
           (!key.preemptible || (lease.terms.uid == key.uid && lease.priority < key.priority));
  }
  if (!lease.offer || lease.offer->way != way) return false;
  return way == Way::unload ? lease.course == Course::runs : way == Way::stop_unused || !key.preemptible;
}

Course SchedulerState::course_for(const PlacedLease& lease, const Lane::Key& key) {
  for (int way = kWayCount; way-- > 0;) {
    if (offers(lease, static_cast<Way>(way), key)) return course_after(static_cast<Way>(way));
  }
  return lease.course;
}

void SchedulerState::set_course(LeaseId id, Course course) {
  if (const auto lease = leases.find(id); lease != leases.end()) {
    lease->second.course = course;
    review_giver(lease->second);
  }
  for (ForeignOffer& server : foreign_offers) {
    if (server.id == id) server.course = course;
  }
}

void SchedulerState::review_giver(const PlacedLease& lease) {
  if (lease.terms.preemptible || lease.offer || lease.course == Course::leaves ||
      lease.course == Course::unloads) {
    givers.insert(lease.id);
  } else {
    givers.erase(lease.id);
  }
}

std::span<const Ledger> SchedulerState::cleared_for(const Lane::Key& key) const {
  if (!can_make_way()) return present_for(key);
  // The same leases make way for most ordinary lanes.
  const auto [entry, is_new] =
      cleared_views.try_emplace({key.preemptible || key.frees_foreign ? key.party() : 0,
                                 key.preemptible ? key.priority : 0, key.alone, key.frees_foreign});
  std::vector<Ledger>& view = entry->second;
  if (!is_new && view.size() == ledgers.size()) return view;
  const std::span<const Ledger> present = present_for(key);
  view.assign(present.begin(), present.end());
  for (DeviceSlot device = 0; device < view.size(); ++device) {
    view[device].disregard_departing();
    for (const Ledger::Account& account : present[device].accounts()) {
      const PlacedLease* holder = lease(account.lease);
      const Course course = holder == nullptr ? Course::leaves : course_for(*holder, key);
      if (course == Course::leaves) view[device].disregard_account(account.lease);
      if (course == Course::unloads && device != ram_device) view[device].disregard_memory_of(account.lease);
    }
  }
  for (const ForeignOffer& server : foreign_offers) {
    if (server.course == Course::unloads || offers(server, key))
      view[server.hold.device].disregard_foreign(server.hold.bytes);
  }
  return view;
}

Bytes SchedulerState::booked_elsewhere(Uid uid, DeviceSlot device) const {
  Bytes unused = 0;
  for (const Booking& booking : bookings) {
    if (booking.owner != uid || !booking.covers(bookings_seen) || booking.bytes_on(device) > 0) continue;
    for (const Hold& hold : booking.holds) {
      Bytes left = hold.bytes;
      for (const Ledger::Account& account : ledgers[hold.device].accounts()) {
        if (account.terms.party() == party_of(uid, false)) left = less(left, account.reserved);
      }
      unused += left;
    }
  }
  return unused;
}

std::span<const Ledger> SchedulerState::present_for(const Lane::Key& key) const {
  const auto view = key.alone == 0 ? views.end() : views.find(key.alone);
  return view != views.end() && view->second.size() == ledgers.size() ? view->second : ledgers;
}

DeviceSet SchedulerState::devices_needed(const Lane::Key& key) const {
  return key.ram == 0 ? key.usable : DeviceSet(key.usable).set(ram_device);
}

const Protection* SchedulerState::protection_on(DeviceSlot device, bool preemptible) const {
  for (const Protection& protection : protections) {
    if (protection.is_preemptible != preemptible) continue;
    if (device == ram_device ? protection.has_ram : protection.devices[device]) return &protection;
  }
  return nullptr;
}

// Several devices are granted together, so their readings must be good at the same moment. Slow readings end
// at different times, so each stays good for as long as the slowest device needs to finish one reading and
// make the next.
Duration SchedulerState::max_reading_age(const Lane::Key& key) const {
  Duration slowest{};
  for (DeviceSlot device = 0; key.device_count > 1 && device < ledgers.size(); ++device) {
    if (key.usable[device]) slowest = std::max(slowest, ledgers[device].reading_time());
  }
  return kMaxReadingAge + (slowest > kReadingPatience ? 2 * slowest : Duration());
}

Terms SchedulerState::ram_terms(const Terms& terms, Bytes ram) {
  return {.uid = terms.uid,
          .size = Size::of_bytes(ram),
          .service = terms.service,
          .untracked = terms.untracked,
          .time_limit = terms.time_limit,
          .preemptible = terms.preemptible};
}

}  // namespace berth
