#include "scheduler/way_planner.hpp"

#include <algorithm>
#include <array>
#include <tuple>

#include "scheduler/booking_rules.hpp"

namespace berth {

Terms WayPlanner::terms_on(const Request& request, DeviceSlot device) const {
  return device == state_.ram_device ? SchedulerState::ram_terms(request.terms, request.ram) : request.terms;
}

Ledger WayPlanner::without(const Ledger& ledger, DeviceSlot device, const std::set<Giver>& givers) const {
  const auto will_be_on = [&](Course course, LeaseId id) {
    return std::ranges::any_of(
        givers, [&](const Giver& giver) { return giver.id == id && course_after(giver.way) == course; });
  };
  Ledger rest = ledger;
  rest.disregard_departing();
  for (const Ledger::Account& account : ledger.accounts()) {
    const Course course = state_.lease(account.lease)->course;
    if (course == Course::leaves || will_be_on(Course::leaves, account.lease)) {
      rest.disregard_account(account.lease);
    } else if (device != state_.ram_device &&
               (course == Course::unloads || will_be_on(Course::unloads, account.lease))) {
      rest.disregard_memory_of(account.lease);
    }
  }
  for (const ForeignOffer& server : state_.foreign_offers) {
    if (server.hold.device == device &&
        (server.course == Course::unloads || will_be_on(Course::unloads, server.id)))
      rest.disregard_foreign(server.hold.bytes);
  }
  return rest;
}

bool WayPlanner::has_room(const Request& request, DeviceSlot device, const std::set<Giver>& givers) const {
  const Terms terms = terms_on(request, device);
  return terms.size.amount <= without(state_.present_for(key_of(request))[device], device, givers)
                                  .room(terms.size.unit, terms.exclusive, 0);
}

bool WayPlanner::has_room_everywhere(const Request& request, const Plan& plan) const {
  return (request.ram == 0 || has_room(request, state_.ram_device, plan.givers)) &&
         std::ranges::all_of(plan.holds,
                             [&](const Hold& hold) { return has_room(request, hold.device, plan.givers); });
}

double WayPlanner::work_lost_with(LeaseId id) const {
  const PlacedLease* lease = state_.lease(id);
  if (lease == nullptr || lease->course == Course::is_claim) return 0;
  // A server loses no work, so this only has to put the least recently used first.
  if (lease->offer && stops_server(lease->offer->way))
    return std::chrono::duration<double>(lease->offer->last_used.time_since_epoch()).count();
  Bytes held = 0;
  for (const Hold& hold : lease->holds) held += hold.bytes;
  return std::chrono::duration<double>(now_ - lease->started).count() * static_cast<double>(held);
}

std::set<Giver> WayPlanner::willing_on(const Request& request, DeviceSlot device) const {
  const Lane::Key& key = key_of(request);
  std::set<Giver> willing;
  for (const Ledger::Account& account : state_.present_for(key)[device].accounts()) {
    const PlacedLease& lease = *state_.lease(account.lease);
    const auto consider = [&](Way way, Duration takes) {
      if (SchedulerState::offers(lease, way, key) && now_ + takes <= request.gives_up_at)
        willing.insert({way, lease.id});
    };
    consider(Way::preempt, account.is_claim ? Duration() : lease.terms.preempt_grace);
    if (lease.offer) consider(lease.offer->way, lease.offer->takes);
  }
  for (const ForeignOffer& server : state_.foreign_offers) {
    if (server.hold.device == device && SchedulerState::offers(server, key))
      willing.insert({Way::unload, server.id});
  }
  return willing;
}

// The dearest way is decided first, as if all the cheaper ones had been used in full.
void WayPlanner::choose_on(const Request& request, DeviceSlot device, std::set<Giver>& chosen) const {
  if (has_room(request, device, chosen)) return;
  const Terms terms = terms_on(request, device);
  const Ledger& present = state_.present_for(key_of(request))[device];
  for (std::set<Giver> cheaper = willing_on(request, device); !cheaper.empty();) {
    const Way way = cheaper.rbegin()->way;
    const std::vector<Giver> these(cheaper.lower_bound({way, 0}), cheaper.end());
    cheaper.erase(cheaper.lower_bound({way, 0}), cheaper.end());
    std::set<Giver> gone = chosen;
    gone.insert(cheaper.begin(), cheaper.end());
    if (has_room(request, device, gone)) continue;
    const Ledger before = without(present, device, gone);
    std::vector<Victim> candidates;
    for (const Giver& giver : these) {
      const Ledger::Account* account = before.account(giver.id);
      if (terms.exclusive ||
          (account != nullptr && (account->terms.exclusive || account->terms.starts_alone))) {
        // It bars the way whatever its size.
        chosen.insert(giver);
        gone.insert(giver);
      } else if (account != nullptr) {
        candidates.push_back({giver.id, account->charge(), work_lost_with(giver.id)});
      }
      for (const ForeignOffer& server : state_.foreign_offers) {
        if (server.id == giver.id && server.hold.device == device && !gone.contains(giver))
          candidates.push_back({giver.id, server.hold.bytes});
      }
    }
    const Ledger rest = without(present, device, gone);
    const size_t jobs_too_many = rest.max_jobs() == 0 ? 0 : less(rest.jobs() + 1, rest.max_jobs());
    for (const Victim& victim :
         fewest_victims(std::move(candidates), rest.lacks_for(rest.bytes_for(terms.size)), jobs_too_many))
      chosen.insert({way, victim.lease});
  }
}

std::optional<WayPlanner::Plan> WayPlanner::plan(const Request& request, DeviceSet devices,
                                                 const Allowance& allowance) const {
  Plan plan;
  for (std::uint64_t new_devices = 0; plan.holds.size() < request.device_count;) {
    using Cost = std::tuple<std::array<size_t, kWayCount>, double, std::ptrdiff_t, DeviceSlot>;
    std::optional<Cost> least;
    for (DeviceSlot device = 0; device < state_.ledgers.size(); ++device) {
      if (!devices[device] || (!allowance.held[device] && new_devices >= allowance.left.gpus)) continue;
      std::set<Giver> givers = plan.givers;
      choose_on(request, device, givers);
      if (!has_room(request, device, givers)) continue;
      Cost cost{{}, 0, std::ranges::find(request.preferred, device) - request.preferred.begin(), device};
      for (const Giver& giver : givers) {
        if (const PlacedLease* lease = state_.lease(giver.id);
            lease == nullptr || lease->course != Course::is_claim)
          ++std::get<0>(cost).at(kWayCount - 1 - static_cast<int>(giver.way));
        std::get<1>(cost) += work_lost_with(giver.id);
      }
      least = std::min(least.value_or(cost), cost);
    }
    if (!least) return std::nullopt;
    const DeviceSlot device = std::get<3>(*least);
    choose_on(request, device, plan.givers);
    plan.holds.push_back({device, state_.cleared_for(request)[device].bytes_for(request.terms.size)});
    devices.reset(device);
    if (!allowance.held[device]) ++new_devices;
  }
  if (request.ram > 0) choose_on(request, state_.ram_device, plan.givers);
  if (!has_room_everywhere(request, plan)) return std::nullopt;
  // One that was chosen for a later device may have freed enough of an earlier one too.
  for (const Giver& giver : std::vector(plan.givers.rbegin(), plan.givers.rend())) {
    plan.givers.erase(giver);
    if (!has_room_everywhere(request, plan)) plan.givers.insert(giver);
  }
  return plan;
}

std::vector<MakingWay> WayPlanner::due_for_bookings() const {
  std::vector<MakingWay> due;
  std::set<Giver> chosen;
  for (const Booking& booking : state_.bookings) {
    const Time time = std::max(booking.starts, now_);
    if (time - now_ > state_.policy.max_preempt_grace) continue;
    for (const Hold& hold : booking.holds) {
      const Ledger ledger = without(state_.ledgers[hold.device], hold.device, chosen);
      if (!ledger.has_been_read()) continue;
      std::vector<Victim> candidates;
      for (const Ledger::Account& account : ledger.accounts()) {
        const auto is_its_users = [&](const Booking& any) {
          return any.owner == account.terms.uid && any.covers(time) && any.bytes_on(hold.device) > 0;
        };
        if (account.terms.preemptible && state_.lease(account.lease)->course == Course::runs &&
            outlasts(account, time) && std::ranges::none_of(state_.bookings, is_its_users))
          candidates.push_back({account.lease, account.charge(), work_lost_with(account.lease)});
      }
      const Bytes lacking = BookingRules(state_).lacking_at(hold.device, ledger, time);
      for (const Victim& victim : fewest_victims(std::move(candidates), lacking, 0)) {
        chosen.insert({Way::preempt, victim.lease});
        if (now_ >= time - state_.lease(victim.lease)->terms.preempt_grace)
          due.push_back({{Way::preempt, victim.lease}, booking.id});
      }
    }
  }
  return due;
}

Time WayPlanner::next_booking_time() const {
  Time next = kNever;
  const auto consider = [&](Time time) { next = time > now_ ? std::min(next, time) : next; };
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
