#include "scheduler/protector.hpp"

#include <algorithm>

#include "scheduler/priority_rules.hpp"

namespace berth {

void Protector::update_protections(Time now) {
  state_.priority_holds = PriorityRules(state_).find_holds(now);
  if (state_.policy.max_overtakes == 0) return;
  std::erase_if(state_.protections, [&](const Protection& protection) {
    const Lane::Entry& entry = *state_.queue.find(protection.request);
    const Lane::Key& key = entry.lane->key();
    return state_.is_gated(*entry.lane) || !precedence_.is_ram_viable(key, now) ||
           precedence_.viable_devices(entry.request, key, protection.devices, now) != protection.devices;
  });
  for (Protection& protection : state_.protections) {
    // Leases that end early bring its start nearer; nothing may put it off.
    const Request& request = state_.queue.find(protection.request)->request;
    protection.start_by = std::min(
        protection.start_by,
        protect(request, protection.devices, state_.cleared_for(request), protection.first_newcomer, now)
            .start_by);
  }
  const bool has_preemptible = !state_.queue.empty() && state_.queue.lanes().back().key().preemptible;
  while (protect_next(false, now) || (has_preemptible && protect_next(true, now))) {
  }
}

// A request that could follow a protected one onto its devices protects only where that one cannot go:
// draining several cards for requests that could take turns on the first would idle them for nothing.
bool Protector::protect_next(bool preemptible, Time now) {
  DeviceSet taken;
  DeviceSet wanted;
  bool is_ram_taken = false;
  for (const Protection& protection : state_.protections) {
    if (protection.is_preemptible != preemptible) continue;
    is_ram_taken = is_ram_taken || protection.has_ram;
    taken |= protection.devices;
    wanted |= state_.queue.find(protection.request)->lane->key().usable;
  }
  // Users take turns, or one whose thousand requests had all been passed would protect a thousand times.
  const auto turn = [&](const Request* request) {
    const auto last = state_.last_protected.find(request->terms.party());
    return std::pair(last == state_.last_protected.end() ? 0 : last->second, request->arrival());
  };
  // So do the groups of one user.
  const auto comes_first = [&](const Request* one, const Request* other) {
    if (one->terms.uid != other->terms.uid || one->terms.group == other->terms.group)
      return turn(one) < turn(other);
    return std::pair(state_.queue.turn_of_group(one->terms).served, one->arrival()) <
           std::pair(state_.queue.turn_of_group(other->terms).served, other->arrival());
  };
  const Request* starving = nullptr;
  DeviceSet open_to_it;
  for (const Lane& lane : state_.queue.lanes()) {
    if (lane.key().preemptible != preemptible) continue;
    const Request* oldest = lane.oldest([](std::uint64_t, Duration) { return true; });
    if (!lane.is_starving(*oldest, state_.policy.max_overtakes) || (is_ram_taken && lane.key().ram > 0))
      continue;
    const DeviceSet& usable = lane.key().usable;
    // A protection would take it ahead of its own user's more urgent work.
    const auto goes_first = [&](const PriorityHold& hold) {
      return hold.outranks(lane.key()) && state_.devices_needed(lane.key())[hold.device];
    };
    if (std::ranges::any_of(state_.priority_holds, goes_first)) continue;
    const DeviceSet open = (usable & taken).any() ? usable & ~(wanted | taken) : usable;
    const Request* viable = precedence_.oldest_viable(lane, open, now);
    if (viable == nullptr || !lane.is_starving(*viable, state_.policy.max_overtakes)) continue;
    if (starving != nullptr && comes_first(starving, viable)) continue;
    starving = viable;
    open_to_it = quota_.plannable(lane.key(), open);
  }
  if (starving == nullptr) return false;
  const DeviceSet candidates =
      precedence_.viable_devices(*starving, state_.queue.find(starving->id)->lane->key(), open_to_it, now);
  state_.protections.push_back(
      protect(*starving, candidates, state_.cleared_for(*starving), state_.next_admission, now));
  state_.last_protected[starving->terms.party()] = state_.next_admission;
  return true;
}

}  // namespace berth
