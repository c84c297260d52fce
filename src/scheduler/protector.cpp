#include "scheduler/protector.hpp"

#include <algorithm>

namespace berth {

void Protector::update_protections(Time now) {
  if (state_.policy.max_overtakes == 0) return;
  const Duration horizon = state_.policy.protect_horizon;
  std::erase_if(state_.protections, [&](const Protection& protection) {
    const Lane::Entry& entry = *state_.queue.find(protection.request);
    const Lane::Key& key = entry.lane->key();
    return state_.is_gated(*entry.lane) || !precedence_.is_ram_viable(key, now) ||
           worth_protecting(entry.request,
                            quota_.plannable(key, protection.devices & quota_.within_quota(entry.request)),
                            state_.ledgers_for(key), horizon, now) != protection.devices;
  });
  for (Protection& protection : state_.protections) {
    // Leases that end early bring its start nearer; nothing may put it off.
    const Request& request = state_.queue.find(protection.request)->request;
    protection.start_by = std::min(
        protection.start_by,
        protect(request, protection.devices, state_.ledgers_for(request), protection.first_newcomer, now)
            .start_by);
  }
  while (protect_next(now)) {
  }
}

// A request that could follow a protected one onto its devices protects only where that one cannot go:
// draining several cards for requests that could take turns on the first would idle them for nothing.
bool Protector::protect_next(Time now) {
  DeviceSet taken;
  DeviceSet wanted;
  for (const Protection& protection : state_.protections) {
    taken |= protection.devices;
    wanted |= state_.queue.find(protection.request)->lane->key().usable;
  }
  // Users take turns, or one whose thousand requests had all been passed would protect a thousand times.
  const auto turn = [&](const Request* request) {
    const auto last = state_.last_protected.find(request->terms.uid);
    return std::pair(last == state_.last_protected.end() ? 0 : last->second, request->arrival());
  };
  const bool is_ram_taken = std::ranges::any_of(state_.protections, &Protection::has_ram);
  const Request* starving = nullptr;
  DeviceSet open_to_it;
  for (const Lane& lane : state_.queue.lanes()) {
    const Request* oldest = lane.oldest([](std::uint64_t, Duration) { return true; });
    if (!lane.is_starving(*oldest, state_.policy.max_overtakes) || (is_ram_taken && lane.key().ram > 0))
      continue;
    const DeviceSet& usable = lane.key().usable;
    const DeviceSet open = (usable & taken).any() ? usable & ~(wanted | taken) : usable;
    const Request* viable = precedence_.oldest_viable(lane, open, now);
    if (viable == nullptr || !lane.is_starving(*viable, state_.policy.max_overtakes)) continue;
    if (starving != nullptr && turn(starving) < turn(viable)) continue;
    starving = viable;
    open_to_it = quota_.plannable(lane.key(), open);
  }
  if (starving == nullptr) return false;
  const DeviceSet candidates =
      worth_protecting(*starving, open_to_it & quota_.within_quota(*starving), state_.ledgers_for(*starving),
                       state_.policy.protect_horizon, now);
  state_.protections.push_back(
      protect(*starving, candidates, state_.ledgers_for(*starving), state_.next_admission, now));
  state_.last_protected[starving->terms.uid] = state_.next_admission;
  return true;
}

}  // namespace berth
