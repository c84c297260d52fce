// What quotas allow.
#include "scheduler/scheduler.hpp"

namespace berth {

void Scheduler::set_quotas(Quotas quotas) {
  if (quotas == book_.quotas()) return;
  book_ = QuotaBook(std::move(quotas));
  for (const auto& [id, lease] : leases_) book_.add(lease);
  devices_changed_ = true;
}

// A share is taken of the ceiling here, so that the answer does not change with background use.
DeviceSet Scheduler::ever_within_quota(const Request& request) const {
  DeviceSet within = DeviceSet().set();
  if (!book_.is_active()) return within;
  const Quota& quota = book_.quotas().of(request.terms.uid);
  if (quota.jobs == 0 || request.device_count > quota.gpus || request.ram > quota.ram) return {};
  const Size size = request.terms.size;
  for (DeviceSlot device = 0; device < ledgers_.size(); ++device) {
    const Bytes bytes = size.unit == Size::Unit::bytes
                            ? size.amount
                            : std::max<Bytes>(1, part_of(ledgers_[device].ceiling(), size.amount));
    within[device] = bytes <= quota.vram / request.device_count;
  }
  return within;
}

Failure Scheduler::above_quota(const Request& request) const {
  const Quota& quota = book_.quotas().of(request.terms.uid);
  const auto refusal = [](const std::string& what, const std::string& limit, std::string_view remedy) {
    return fail(ErrorCode::never_fits, "{} is over your quota of {}; {}ask an administrator to raise it",
                what, limit, remedy);
  };
  if (quota.jobs == 0) return refusal("any job", "0 jobs", "");
  if (request.device_count > quota.gpus)
    return refusal(formatted("--gpus {}", request.device_count), formatted("{} GPU(s)", quota.gpus),
                   "ask for fewer, or ");
  if (request.ram > quota.ram)
    return refusal(format_bytes(request.ram) + " of host memory", format_bytes(quota.ram),
                   "give a smaller --ram, or ");
  const std::string size = request.terms.size == Size() ? "a whole GPU" : format_size(request.terms.size);
  return refusal(request.device_count == 1 ? size : formatted("{} x {}", request.device_count, size),
                 format_bytes(quota.vram), "give a smaller --vram, or ");
}

// A lease that waited for its own user's quota could be waiting for another that is waiting to grow.
Result<> Scheduler::check_growth_quota(const Request& request) const {
  if (!book_.is_active()) return {};
  const PlacedLease& lease = leases_.at(request.grows);
  Bytes wanted = 0;
  for (const Hold& hold : lease.holds) wanted += ledgers_[hold.device].bytes_for(request.terms.size);
  if (wanted <= book_.allowance(request.terms.uid, &lease).left.vram) return {};
  return fail(
      ErrorCode::busy, "{} cannot grow to {} within your quota: you hold {}; release another lease first",
      format_lease_id(lease.id), format_size(request.terms.size), book_.describe_use(request.terms.uid));
}

Allowance Scheduler::allowance_for(const Lane::Key& key) const {
  if (!book_.is_active()) return {};
  const PlacedLease* growing = key.alone == 0 ? nullptr : lease(queue_.find(key.alone)->request.grows);
  Allowance allowance = book_.allowance(key.uid, growing);
  Quota& left = allowance.left;
  // An exclusive lease needs devices that its user is not on.
  const size_t reusable = key.exclusive && growing == nullptr ? 0 : (allowance.held & key.usable).count();
  if ((left.jobs == 0 && growing == nullptr) || key.ram > left.ram ||
      less(key.device_count, reusable) > left.gpus)
    left.vram = 0;
  return allowance;
}

std::uint64_t Scheduler::quota_room(const Allowance& allowance, const Lane::Key& key,
                                    DeviceSlot device) const {
  if (!book_.is_active()) return kUnlimited;
  const Bytes bytes = allowance.left.vram / key.device_count;
  return key.unit == Size::Unit::bytes || bytes == 0 ? bytes
                                                     : share_of(ledgers_for(key)[device].whole(), bytes);
}

DeviceSet Scheduler::within_quota(const Request& request) const {
  const Lane::Key& key = queue_.find(request.id)->lane->key();
  if (!book_.is_active()) return key.usable;
  const Allowance allowance = allowance_for(key);
  DeviceSet within;
  for (DeviceSlot device = 0; device < ledgers_.size(); ++device)
    within[device] = key.usable[device] && request.terms.size.amount <= quota_room(allowance, key, device);
  return within;
}

}  // namespace berth
