#include "preemption_checker.hpp"

#include <algorithm>

namespace berth::sim {
namespace {

void insist(bool holds, LeaseId id, std::string_view what) {
  if (!holds) throw Violation(formatted("L{}: {}", id, what));
}

Bytes bytes_of(const PlacedLease& lease, DeviceSlot device) {
  const auto hold = std::ranges::find(lease.holds, device, &Hold::device);
  return hold == lease.holds.end() ? 0 : hold->bytes;
}

}  // namespace

Bytes PreemptionChecker::capacity(DeviceSlot device) const {
  const World::Card& card = world_.cards[device];
  const DevicePolicy& policy = world_.device_policy;
  return std::min(card.total - card.driver_reserve - policy.headroom,
                  static_cast<Bytes>(static_cast<double>(card.total) * policy.capacity_fraction)) -
         policy.desktop_allowance;
}

void PreemptionChecker::check_grant(const PlacedLease& lease) const {
  for (const Booking& booking : world_.bookings) {
    const DeviceSlot device = booking.holds[0].device;
    const Time time = std::max(booking.starts, world_.now);
    const auto is_there_then = [&](const PlacedLease& any) {
      return after(any.started, any.terms.time_limit) > time &&
             (!any.terms.preemptible || time == world_.now) && any.terms.uid != booking.owner;
    };
    if (booking.ends <= world_.now || bytes_of(lease, device) == 0 || !is_there_then(lease)) continue;
    // A job with no time limit is held back only for twice the booking's length.
    if (lease.terms.time_limit == kForever && time - world_.now >= 2 * (booking.ends - booking.starts))
      continue;
    Bytes taken = bytes_of(lease, device);
    for (const auto& [id, job] : world_.jobs)
      taken += is_there_then(job.lease) ? bytes_of(job.lease, device) : 0;
    // A share can be granted a little over what it was judged by, when background use has fallen.
    insist(!booking.exclusive && taken + booking.holds[0].bytes <= capacity(device) + kMiB, lease.id,
           "on booked memory");
  }
}

void PreemptionChecker::check_bookings_are_clear() const {
  for (const Booking& booking : world_.bookings) {
    if (!booking.covers(world_.now)) continue;
    const DeviceSlot device = booking.holds[0].device;
    Bytes taken = 0;
    LeaseId could_leave = 0;
    for (const auto& [id, job] : world_.jobs) {
      const bool is_over = after(job.lease.started, job.lease.terms.time_limit) <= world_.now;
      if (job.is_leaving || is_over || job.lease.terms.uid == booking.owner ||
          bytes_of(job.lease, device) == 0)
        continue;
      taken += bytes_of(job.lease, device);
      if (job.lease.terms.preemptible) could_leave = id;
    }
    insist(could_leave == 0 || (!booking.exclusive && taken + booking.holds[0].bytes <= capacity(device)),
           could_leave, "does not make way for a booking");
  }
}

bool PreemptionChecker::has_room(const Request& request, DeviceSlot device, const std::set<LeaseId>& gone,
                                 const std::map<LeaseId, PlacedLease>& claims) const {
  std::vector<const PlacedLease*> staying;
  for (const auto& [id, job] : world_.jobs) {
    if (!job.is_leaving && !gone.contains(id)) staying.push_back(&job.lease);
  }
  for (const auto& [id, claim] : claims) {
    if (id != request.id) staying.push_back(&claim);
  }
  const bool is_ram = device == world_.ram;
  const Size size = request.terms.size;
  Bytes taken = is_ram                           ? request.ram
                : size.unit == Size::Unit::bytes ? size.amount
                                                 : part_of(capacity(device), size.amount);
  size_t jobs = 1;
  for (const PlacedLease* lease : staying) {
    const Bytes bytes = is_ram ? lease->ram : bytes_of(*lease, device);
    if (bytes > 0 && !is_ram && (lease->terms.exclusive || request.terms.exclusive)) return false;
    taken += bytes;
    jobs += bytes > 0 ? 1 : 0;
  }
  return taken <= capacity(device) &&
         (world_.device_policy.max_jobs == 0 || jobs <= world_.device_policy.max_jobs);
}

void PreemptionChecker::check_need(const Request& waiter, const std::set<LeaseId>& victims,
                                   const std::map<LeaseId, PlacedLease>& claims, bool has_protections) const {
  const auto has_ram = [&](const std::set<LeaseId>& gone) {
    return waiter.ram == 0 || has_room(waiter, *world_.ram, gone, claims);
  };
  for (const LeaseId spared : victims) {
    std::set<LeaseId> fewer = victims;
    fewer.erase(spared);
    const auto is_clear = [&](const Hold& hold) { return has_room(waiter, hold.device, fewer, claims); };
    insist(!has_ram(fewer) || !std::ranges::all_of(claims.at(waiter.id).holds, is_clear), spared,
           "is one victim more than it takes");
  }
  // Otherwise a free card may be kept for an earlier request.
  if (has_protections || world_.policy.max_overtakes == 0 || world_.is_outranked(waiter)) return;
  size_t free_cards = 0;
  for (DeviceSlot device = 0; device < world_.cards.size(); ++device)
    free_cards +=
        device != world_.ram && waiter.allowed[device] && has_room(waiter, device, {}, claims) ? 1 : 0;
  insist(free_cards < waiter.device_count || !has_ram({}), waiter.id,
         "preempts although a free card would do");
}

void PreemptionChecker::check_preemptions(const std::vector<MakingWay>& preemptions,
                                          const std::map<LeaseId, PlacedLease>& claims,
                                          bool has_protections) {
  std::map<LeaseId, std::set<LeaseId>> victims_of;
  for (const auto& [giver, for_whom] : preemptions) {
    const LeaseId victim = giver.id;
    const World::Job& job = world_.jobs.at(victim);
    const bool has_agreed = giver.way == Way::preempt ? job.lease.terms.preemptible
                                                      : job.lease.offer && job.lease.offer->way == giver.way;
    insist(has_agreed && !job.is_leaving, victim, "is preempted without having agreed to it, or twice");
    if (const auto booking = std::ranges::find(world_.bookings, for_whom, &Booking::id);
        booking != world_.bookings.end()) {
      insist(bytes_of(job.lease, booking->holds[0].device) > 0 &&
                 world_.now >= booking->starts - job.lease.terms.preempt_grace && world_.now < booking->ends,
             victim, "is preempted for a booking that does not need that yet");
      continue;
    }
    const Request& waiter = world_.waiting.at(for_whom);
    insist(!waiter.terms.preemptible || giver.way == Way::stop_unused ||
               (giver.way == Way::preempt && waiter.terms.uid == job.lease.terms.uid &&
                waiter.priority > job.lease.priority),
           victim, "is preempted for a request that does not outrank it");
    insist(!world_.gate_closed || waiter.ignores_gate, victim,
           "is preempted for a request that cannot start");
    victims_of[for_whom].insert(victim);
    if (!waiter.terms.preemptible) promised_.try_emplace(for_whom, world_.now);
  }
  if (!steady_) return;
  // With several at once, what one's victims free beyond its need may be what another counted on.
  if (victims_of.size() == 1 && claims.contains(victims_of.begin()->first))
    check_need(world_.waiting.at(victims_of.begin()->first), victims_of.begin()->second, claims,
               has_protections);
  std::erase_if(promised_, [&](const auto& entry) { return !world_.waiting.contains(entry.first); });
  for (const auto& [id, when] : promised_)
    insist(world_.now <= when + world_.policy.max_preempt_grace + std::chrono::seconds(2), id,
           "had jobs preempted in vain");
}

}  // namespace berth::sim
