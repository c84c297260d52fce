#include "scheduler/quota_rules.hpp"

#include <algorithm>

namespace berth {

Allowance QuotaRules::allowance_for(const Lane::Key& key) const {
  if (!state_.book.is_active()) return {};
  const PlacedLease* growing =
      key.alone == 0 ? nullptr : state_.lease(state_.queue.find(key.alone)->request.grows);
  Allowance allowance = state_.book.allowance(key.uid, growing);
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
  if (!state_.book.is_active()) return kUnlimited;
  const Bytes bytes = allowance.left.vram / key.device_count;
  return key.unit == Size::Unit::bytes || bytes == 0
             ? bytes
             : share_of(state_.ledgers_for(key)[device].whole(), bytes);
}

DeviceSet QuotaRules::within_quota(const Request& request) const {
  const Lane::Key& key = state_.queue.find(request.id)->lane->key();
  if (!state_.book.is_active()) return key.usable;
  const Allowance allowance = allowance_for(key);
  DeviceSet within;
  for (DeviceSlot device = 0; device < state_.ledgers.size(); ++device)
    within[device] = key.usable[device] && request.terms.size.amount <= quota_room(allowance, key, device);
  return within;
}

DeviceSet QuotaRules::plannable(const Lane::Key& key, const DeviceSet& devices) const {
  if (!state_.book.is_active()) return devices;
  const Allowance allowance = allowance_for(key);
  return allowance.left.gpus >= key.device_count ? devices : devices & allowance.held;
}

}  // namespace berth
