#include "scheduler/quota_rules.hpp"

#include <algorithm>

namespace berth {

Allowance QuotaRules::allowance_for(const Lane::Key& key) const {
  if (!applies_to(key)) return {};
  const Request* alone = key.alone == 0 ? nullptr : &state_.queue.find(key.alone)->request;
  const PlacedLease* growing = alone == nullptr ? nullptr : state_.lease(alone->grows);
  const PlacedLease* claim = alone == nullptr ? nullptr : state_.lease(alone->id);
  // Its growth was within the quota when it was claimed, and has been counted since.
  if (growing != nullptr && claim != nullptr) return {};
  return for_lane(state_.book.allowance(key.uid, growing != nullptr ? growing : claim), key, growing);
}

Allowance QuotaRules::eventual_allowance_for(const Lane::Key& key, Time now) const {
  QuotaBook lasting(state_.book.quotas());
  for (const auto& [id, lease] : state_.leases) {
    if (lease.terms.uid == key.uid && Ledger::is_lasting(*state_.ledgers[lease.holds[0].device].account(id),
                                                         state_.policy.protect_horizon, now))
      lasting.add(lease);
  }
  return for_lane(lasting.allowance(key.uid, nullptr), key, nullptr);
}

bool QuotaRules::has_room_for_both(const Request& one, const Request& other) const {
  const Allowance allowance = state_.book.allowance(one.terms.uid, nullptr);
  Quota needed{0, one.ram + other.ram, 0, 2};
  for (const Request* request : {&one, &other}) {
    const DeviceSet& usable = state_.queue.find(request->id)->lane->key().usable;
    Bytes most = 0;
    for (DeviceSlot device = 0; device < state_.ledgers.size(); ++device) {
      const Ledger& ledger = state_.ledgers[device];
      if (usable[device])
        most = std::max(most,
                        request->terms.exclusive ? ledger.ceiling() : ledger.bytes_for(request->terms.size));
    }
    needed.vram += most * request->device_count;
    needed.gpus += request->device_count;
  }
  const Quota& left = allowance.left;
  return needed.vram <= left.vram && needed.ram <= left.ram && needed.gpus <= left.gpus &&
         needed.jobs <= left.jobs;
}

Allowance QuotaRules::for_lane(Allowance allowance, const Lane::Key& key, const PlacedLease* growing) {
  Quota& left = allowance.left;
  // An exclusive lease needs devices that its user is not on.
  const size_t reusable = key.exclusive && growing == nullptr ? 0 : (allowance.held & key.usable).count();
  if ((left.jobs == 0 && growing == nullptr) || key.ram > left.ram ||
      less(key.device_count, reusable) > left.gpus)
    left.vram = 0;
  return allowance;
}

std::uint64_t QuotaRules::quota_room(const Allowance& allowance, const Lane::Key& key,
                                     DeviceSlot device) const {
  if (!applies_to(key)) return kUnlimited;
  const Bytes bytes = less(allowance.left.vram, state_.booked_elsewhere(key.uid, device)) / key.device_count;
  if (key.exclusive && bytes < state_.ledgers[device].ceiling()) return 0;
  return key.unit == Size::Unit::bytes || bytes == 0
             ? bytes
             : share_of(state_.ledgers_for(key)[device].whole(), bytes);
}

DeviceSet QuotaRules::within_quota(const Request& request) const {
  const Lane::Key& key = state_.queue.find(request.id)->lane->key();
  if (!applies_to(key)) return key.usable;
  const Allowance allowance = allowance_for(key);
  DeviceSet within;
  for (DeviceSlot device = 0; device < state_.ledgers.size(); ++device)
    within[device] = key.usable[device] && request.terms.size.amount <= quota_room(allowance, key, device);
  return within;
}

DeviceSet QuotaRules::plannable(const Lane::Key& key, const DeviceSet& devices) const {
  if (!applies_to(key)) return devices;
  const Allowance allowance = allowance_for(key);
  return allowance.left.gpus >= key.device_count ? devices : devices & allowance.held;
}

}  // namespace berth
