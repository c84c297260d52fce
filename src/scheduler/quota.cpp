#include "scheduler/quota.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace berth {

const Quota& Quotas::of(Uid uid) const {
  const auto own = std::ranges::find(by_user, uid, &UserQuota::uid);
  return own == by_user.end() ? everyone : own->quota;
}

void QuotaBook::add(const PlacedLease& lease) {
  if (!is_active_ || lease.terms.preemptible) return;
  Held& held = held_[lease.terms.uid];
  held.ram += lease.ram;
  held.vram += lease.kept_from_others;
  ++held.jobs;
  for (const Hold& hold : lease.holds) {
    held.vram += hold.bytes;
    ++held.leases_on[hold.device];
  }
}

void QuotaBook::remove(const PlacedLease& lease) {
  if (!is_active_ || lease.terms.preemptible) return;
  take_out(held_.at(lease.terms.uid), lease);
}

void QuotaBook::take_out(Held& held, const PlacedLease& lease) {
  held.ram -= lease.ram;
  held.vram -= lease.kept_from_others;
  --held.jobs;
  for (const Hold& hold : lease.holds) {
    held.vram -= hold.bytes;
    if (--held.leases_on.at(hold.device) == 0) held.leases_on.erase(hold.device);
  }
}

const QuotaBook::Held& QuotaBook::held_by(Uid uid) const {
  const auto held = held_.find(uid);
  return held == held_.end() ? nothing_ : held->second;
}

Allowance QuotaBook::allowance(Uid uid, const PlacedLease* apart_from) const {
  const Quota& quota = quotas_.of(uid);
  const Held& held = held_by(uid);
  Held rest;
  if (apart_from != nullptr) take_out(rest = held, *apart_from);
  const Held& counted = apart_from == nullptr ? held : rest;
  Allowance allowance{{less(quota.vram, counted.vram), less(quota.ram, counted.ram),
                       less(quota.gpus, counted.leases_on.size()), less(quota.jobs, counted.jobs)}};
  for (const auto& [device, leases] : counted.leases_on) allowance.held.set(device);
  return allowance;
}

bool QuotaBook::is_exceeded_by(Uid uid) const { return held_by(uid).vram > quotas_.of(uid).vram; }

std::string QuotaBook::describe_use(Uid uid) const {
  const Quota& quota = quotas_.of(uid);
  const Held& held = held_by(uid);
  std::vector<std::string> parts;
  if (quota.vram != kUnlimited)
    parts.push_back(formatted("{} of {}", format_bytes(held.vram), format_bytes(quota.vram)));
  if (quota.ram != kUnlimited)
    parts.push_back(formatted("{} of {} host memory", format_bytes(held.ram), format_bytes(quota.ram)));
  if (quota.gpus != kUnlimited)
    parts.push_back(formatted("{} of {} GPUs", held.leases_on.size(), quota.gpus));
  if (quota.jobs != kUnlimited) parts.push_back(formatted("{} of {} jobs", held.jobs, quota.jobs));
  return join(parts, ", ");
}

}  // namespace berth
