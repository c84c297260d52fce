#include "scheduler/state.hpp"

#include <algorithm>

namespace berth {

// Such a request is judged like any other, against ledgers from which its own memory has been taken out.
void SchedulerState::update_views() {
  views.clear();
  for (const Lane& lane : queue.lanes()) {
    if (lane.key().alone == 0) continue;
    const Request& request = queue.find(lane.key().alone)->request;
    std::vector<Ledger>& view = views[request.id] = ledgers;
    for (const Hold& held : request.head_start) view[held.device].disregard_foreign(held.bytes);
    if (request.grows == 0) continue;
    for (const Hold& hold : leases.at(request.grows).holds)
      view[hold.device].disregard_account(request.grows);
  }
}

std::span<const Ledger> SchedulerState::ledgers_for(const Lane::Key& key) const {
  const auto view = key.alone == 0 ? views.end() : views.find(key.alone);
  return view != views.end() && view->second.size() == ledgers.size() ? view->second : ledgers;
}

DeviceSet SchedulerState::devices_needed(const Lane::Key& key) const {
  return key.ram == 0 ? key.usable : DeviceSet(key.usable).set(ram_device);
}

const Protection* SchedulerState::protection_on(DeviceSlot device) const {
  for (const Protection& protection : protections) {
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
          .time_limit = terms.time_limit};
}

}  // namespace berth
