#include "scheduler/preemptor.hpp"

#include <algorithm>

namespace berth {

Terms Preemptor::terms_on(const Request& request, DeviceSlot device) const {
  return device == state_.ram_device ? SchedulerState::ram_terms(request.terms, request.ram) : request.terms;
}

// The ledger once the victims have gone, and with them those that were leaving already.
Ledger Preemptor::without(const Ledger& ledger, const std::set<LeaseId>& victims) const {
  Ledger rest = ledger;
  rest.disregard_departing();
  for (const Ledger::Account& account : ledger.accounts()) {
    if (victims.contains(account.lease) || state_.lease(account.lease)->course == Course::leaves)
      rest.disregard_account(account.lease);
  }
  return rest;
}

bool Preemptor::has_room(const Request& request, DeviceSlot device, const std::set<LeaseId>& victims) const {
  const Terms terms = terms_on(request, device);
  return terms.size.amount <= without(state_.present_for(key_of(request))[device], victims)
                                  .room(terms.size.unit, terms.exclusive, 0);
}

bool Preemptor::has_room_everywhere(const Request& request, const Plan& plan) const {
  return (request.ram == 0 || has_room(request, state_.ram_device, plan.victims)) &&
         std::ranges::all_of(plan.holds,
                             [&](const Hold& hold) { return has_room(request, hold.device, plan.victims); });
}

bool Preemptor::needs_nobody_else(const Request& request, const std::vector<Hold>& holds) const {
  return has_room_everywhere(request, {holds, {}});
}

Victim Preemptor::as_victim(const Ledger::Account& account, Time now) const {
  const PlacedLease& lease = *state_.lease(account.lease);
  Bytes held = 0;
  for (const Hold& hold : lease.holds) held += hold.bytes;
  const double seconds = account.is_claim ? 0 : std::chrono::duration<double>(now - lease.started).count();
  return {account.lease, account.charge(), seconds * static_cast<double>(held)};
}

std::vector<Victim> Preemptor::victims_on(const Request& request, DeviceSlot device,
                                          const std::set<LeaseId>& chosen, Time now) const {
  if (has_room(request, device, chosen)) return {};
  const Terms terms = terms_on(request, device);
  const Ledger before = without(state_.present_for(key_of(request))[device], chosen);
  Ledger ledger = before;
  std::vector<Victim> victims;
  std::vector<Victim> candidates;
  for (const Ledger::Account& account : before.accounts()) {
    if (!SchedulerState::makes_way(*state_.lease(account.lease), key_of(request))) continue;
    const bool bars_the_way = terms.exclusive || account.terms.exclusive || account.terms.starts_alone;
    (bars_the_way ? victims : candidates).push_back(as_victim(account, now));
    if (bars_the_way) ledger.disregard_account(account.lease);
  }
  const size_t jobs_too_many = ledger.max_jobs() == 0 ? 0 : less(ledger.jobs() + 1, ledger.max_jobs());
  std::ranges::copy(
      fewest_victims(std::move(candidates), ledger.lacks_for(ledger.bytes_for(terms.size)), jobs_too_many),
      std::back_inserter(victims));
  return victims;
}

std::optional<Preemptor::Plan> Preemptor::plan(const Request& request, DeviceSet devices,
                                               const Allowance& allowance, Time now) const {
  Plan plan;
  const auto take = [&](const std::vector<Victim>& victims) {
    for (const Victim& victim : victims) plan.victims.insert(victim.lease);
  };
  for (std::uint64_t new_devices = 0; plan.holds.size() < request.device_count;) {
    using Cost = std::tuple<size_t, double, std::ptrdiff_t, DeviceSlot>;
    std::optional<Cost> least;
    for (DeviceSlot device = 0; device < state_.ledgers.size(); ++device) {
      if (!devices[device] || (!allowance.held[device] && new_devices >= allowance.left.gpus)) continue;
      Cost cost{0, 0, std::ranges::find(request.preferred, device) - request.preferred.begin(), device};
      for (const Victim& victim : victims_on(request, device, plan.victims, now)) {
        std::get<0>(cost) += state_.lease(victim.lease)->course == Course::is_claim ? 0 : 1;
        std::get<1>(cost) += victim.work;
      }
      least = std::min(least.value_or(cost), cost);
    }
    if (!least) return std::nullopt;
    const DeviceSlot device = std::get<3>(*least);
    take(victims_on(request, device, plan.victims, now));
    plan.holds.push_back({device, state_.cleared_for(request)[device].bytes_for(request.terms.size)});
    devices.reset(device);
    if (!allowance.held[device]) ++new_devices;
  }
  if (request.ram > 0) take(victims_on(request, state_.ram_device, plan.victims, now));
  if (!has_room_everywhere(request, plan)) return std::nullopt;
  // One that was chosen for a later device may have freed enough of an earlier one too.
  for (const LeaseId victim : std::set(plan.victims)) {
    plan.victims.erase(victim);
    if (!has_room_everywhere(request, plan)) plan.victims.insert(victim);
  }
  return plan;
}

std::vector<Preemption> Preemptor::due_for_bookings(Time now) const {
  std::vector<Preemption> due;
  std::set<LeaseId> chosen;
  for (const Booking& booking : state_.bookings) {
    const Time time = std::max(booking.starts, now);
    if (time - now > state_.policy.max_preempt_grace) continue;
    for (const Hold& hold : booking.holds) {
      const Ledger ledger = without(state_.ledgers[hold.device], chosen);
      if (!ledger.has_been_read()) continue;
      std::vector<Victim> candidates;
      for (const Ledger::Account& account : ledger.accounts()) {
        const auto is_its_users = [&](const Booking& any) {
          return any.owner == account.terms.uid && any.covers(time) && any.bytes_on(hold.device) > 0;
        };
        if (account.terms.preemptible && state_.lease(account.lease)->course == Course::runs &&
            outlasts(account, time) && std::ranges::none_of(state_.bookings, is_its_users))
          candidates.push_back(as_victim(account, now));
      }
      const Bytes lacking = BookingRules(state_).lacking_at(hold.device, ledger, time);
      for (const Victim& victim : fewest_victims(std::move(candidates), lacking, 0)) {
        chosen.insert(victim.lease);
        if (now >= time - state_.lease(victim.lease)->terms.preempt_grace)
          due.push_back({victim.lease, booking.id});
      }
    }
  }
  return due;
}

Time Preemptor::next_booking_time(Time now) const {
  Time next = kNever;
  const auto consider = [&](Time time) { next = time > now ? std::min(next, time) : next; };
  for (const Booking& booking : state_.bookings) {
    consider(booking.starts);
    consider(booking.ends);
    for (const Hold& hold : booking.holds) {
      for (const Ledger::Account& account : state_.ledgers[hold.device].accounts()) {
        if (account.terms.preemptible) consider(booking.starts - account.terms.preempt_grace);
      }
    }
  }
  return next;
}

}  // namespace berth
