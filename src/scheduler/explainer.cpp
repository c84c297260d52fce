#include "scheduler/explainer.hpp"

#include <algorithm>

namespace berth {

namespace {

// What keeps `terms` off this device, leaving the queue aside.
std::optional<WaitReason> obstacle(const Terms& terms, const Ledger& ledger, bool is_stale) {
  if (ledger.state() == DeviceState::drained) return WaitReason::drained;
  if (is_stale && (ledger.is_reading() || !ledger.has_been_read())) return WaitReason::reading;
  if (ledger.state() == DeviceState::unreachable) return WaitReason::unreachable;
  if (terms.size.amount <= ledger.room(terms.size.unit, terms.exclusive, 0)) return std::nullopt;
  if (ledger.is_shut_by_compute_mode()) return WaitReason::compute_mode;
  if (ledger.starting_alone() != 0 && !terms.exclusive &&
      ledger.bytes_for(terms.size) <= ledger.available()) {
    return WaitReason::start_alone;
  }
  const bool foreign_alone_blocks =
      terms.exclusive ? !ledger.is_idle()
                      : ledger.bytes_for(terms.size) > less(ledger.capacity(), ledger.foreign());
  if (foreign_alone_blocks || ledger.accounts().empty()) return WaitReason::foreign_memory;
  const bool has_memory = !terms.exclusive && ledger.bytes_for(terms.size) <= ledger.available();
  if (!has_memory || !ledger.is_at_job_cap()) return WaitReason::leases;
  return ledger.compute_mode() == ComputeMode::shared ? WaitReason::job_cap : WaitReason::compute_mode;
}

}  // namespace

Explanation Explainer::explain(LeaseId id, Time now, Readings readings) const {
  const Lane::Entry* entry = state_.queue.find(id);
  ensure(entry != nullptr, "a waiting request");
  const Request& request = entry->request;
  const Terms& terms = request.terms;

  const DeviceSet within = quota_.within_quota(request);
  const Allowance allowance = quota_.allowance_for(entry->lane->key());
  const Duration max_age = state_.max_reading_age(entry->lane->key());
  std::uint64_t new_devices = 0;
  std::vector<Explanation> per_device;
  for (DeviceSlot device = 0; device < state_.ledgers.size(); ++device) {
    if (!entry->lane->key().usable[device]) continue;
    const Ledger& ledger = state_.ledgers_for(entry->lane->key())[device];
    Explanation here{WaitReason::reading, device, ledger.bytes_for(terms.size), 0};
    if (const auto reason = obstacle(
            terms, ledger,
            ledger.is_stale(now, max_age) && (readings == Readings::fresh || !ledger.has_been_read()))) {
      here.reason = *reason;
    } else if (const LeaseId booking = booking_in_the_way(*entry, device, now); booking != 0) {
      per_device.push_back({WaitReason::booking, device, here.wanted, booking});
      continue;
    } else if (state_.policy.max_overtakes == 0) {
      if (const Request* ahead = precedence_.strictly_ahead(request, device, now)) here.behind = ahead->id;
    } else if (const Protection* protection = state_.protection_on(device, terms.preemptible);
               protection != nullptr && protection->request != id) {
      const bool fits =
          room_rules_.room_on(device, entry->lane->key(), id, now).fits(terms.size.amount, terms.time_limit);
      if (!fits) here.behind = protection->request;
    }
    if (here.reason == WaitReason::reading && here.behind == 0)
      here.behind = outranked_by(request, device, here.wanted);
    if (here.behind != 0) here.reason = WaitReason::earlier_request;
    if (here.reason == WaitReason::start_alone) here.behind = ledger.starting_alone();
    if (here.reason == WaitReason::reading && ledger.has_been_read() &&
        (!within[device] || (!allowance.held[device] && new_devices++ >= allowance.left.gpus)))
      here.reason = WaitReason::quota;
    per_device.push_back(here);
  }
  if (terms.pace.is_paced) explain_crowding(*entry->lane, per_device, now);
  std::ranges::stable_sort(per_device, std::greater{}, [&](const Explanation& here) {
    const Ledger& ledger = state_.ledgers[here.device];
    return std::tuple(here.reason, ledger.compute_mode() != ComputeMode::prohibited, ledger.available());
  });
  Explanation explanation = per_device.at(request.device_count - 1);
  // Not before its devices' sizes are known: a request that can never fit should hear that first.
  const bool may_never_fit =
      explanation.reason == WaitReason::reading && !state_.ledgers[explanation.device].has_been_read();
  const bool ram_is_unknown = request.ram > 0 && !state_.ledgers[state_.ram_device].has_been_read() &&
                              !state_.ledgers[state_.ram_device].has_failed();
  if (ram_is_unknown) explanation.reason = WaitReason::reading;
  if (may_never_fit || ram_is_unknown) return explanation;
  if (explanation.reason == WaitReason::reading && request.ram > 0) explain_ram(request, explanation, now);
  if (const Request* elder =
          explanation.reason == WaitReason::reading ? precedence_.owed_the_quota(request, now) : nullptr)
    explanation = {WaitReason::quota, explanation.device, explanation.wanted, elder->id};
  if (within.count() < request.device_count)
    explanation = {WaitReason::quota, explanation.device, explanation.wanted};
  if (request.has_claim)
    explanation = {WaitReason::preemption, state_.lease(id)->holds[0].device, explanation.wanted};
  if (state_.is_gated(*entry->lane)) explanation.reason = WaitReason::gate;
  return explanation;
}

void Explainer::explain_crowding(const Lane& lane, std::vector<Explanation>& per_device, Time now) const {
  std::optional<PackingRules> packing;
  for (Explanation& here : per_device) {
    if (here.reason != WaitReason::reading || !state_.ledgers[here.device].has_been_read()) continue;
    if (!packing) packing.emplace(state_, lane, now);
    here.crowding = packing->crowding_on(here.device);
    if (here.crowding) here.reason = here.crowding->reason;
  }
}

LeaseId Explainer::outranked_by(const Request& request, DeviceSlot device, Bytes wanted) const {
  const PriorityHold* hold =
      PriorityRules(state_).tightest_hold(device, state_.queue.find(request.id)->lane->key(), request.id);
  const bool takes_all = request.terms.exclusive && device != state_.ram_device;
  return hold != nullptr && (takes_all || wanted > hold->spare) ? hold->waiter : 0;
}

LeaseId Explainer::booking_in_the_way(const Lane::Entry& entry, DeviceSlot device, Time now) const {
  const Terms& terms = entry.request.terms;
  const Room room{.booked = BookingRules(state_).limits_on(device, entry.lane->key(), now)};
  return room.in_the_way(terms.size.amount, terms.time_limit);
}

// For a request that nothing keeps off its devices.
void Explainer::explain_ram(const Request& request, Explanation& explanation, Time now) const {
  const Ledger& ledger = state_.ledgers[state_.ram_device];
  if (ledger.is_stale(now) && !ledger.has_failed() && request.ram <= ledger.available()) return;
  if (room_rules_.longest_with_ram(state_.queue.find(request.id)->lane->key(), &request, now) >=
      request.terms.time_limit)
    return;
  explanation.reason = WaitReason::ram;
  if (request.ram > ledger.room(Size::Unit::bytes, false, 0)) return;
  const Request* ahead = state_.policy.max_overtakes == 0
                             ? precedence_.strictly_ahead(request, state_.ram_device, now)
                             : nullptr;
  const Protection* protection = state_.protection_on(state_.ram_device, request.terms.preemptible);
  explanation.behind = outranked_by(request, state_.ram_device, request.ram);
  if (ahead != nullptr) explanation.behind = ahead->id;
  if (protection != nullptr && protection->request != request.id) explanation.behind = protection->request;
}

}  // namespace berth
