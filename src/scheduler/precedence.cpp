#include "scheduler/precedence.hpp"

#include <algorithm>
#include <array>

namespace berth {

// The oldest request of the lane, within its quota, that could start on `devices` once the leases that are
// not lasting have ended.
const Request* Precedence::oldest_viable(const Lane& lane, const DeviceSet& devices, Time now) const {
  return oldest_viable(lane, quota_.plannable(lane.key(), devices), quota_.allowance_for(lane.key()), now);
}

const Request* Precedence::owed_the_quota(const Request& request, Time now) const {
  if (!state_.book.is_active() || request.holds_while_waiting() || request.terms.preemptible) return nullptr;
  const auto is_passed = [&](const Request& elder, const Lane& lane) {
    const std::uint32_t overtakes = state_.policy.max_overtakes;
    if (elder.priority > request.priority && request.grows == 0 && overtakes != 0 &&
        overtakes != kAnyOvertakes)
      return true;
    if (elder.terms.group != request.terms.group && elder.priority == request.priority && overtakes != 0) {
      // If both have been passed too often, their turns decide, or each would wait for the other.
      return lane.is_starving(elder, overtakes) &&
             (!state_.queue.find(request.id)->lane->is_starving(request, overtakes) ||
              state_.queue.is_served_before(elder, request));
    }
    // By arrival too, or under strict order two users could each wait for the other.
    return goes_before(elder, request) && would_pass(request, elder) && lane.is_starving(elder, overtakes);
  };
  for (const Lane& lane : state_.queue.lanes()) {
    if (lane.key().party() != request.terms.party() || !is_passed(lane.first(), lane)) continue;
    const Allowance allowance = quota_.eventual_allowance_for(lane.key(), now);
    const DeviceSet open = allowance.left.gpus >= lane.key().device_count
                               ? lane.key().usable
                               : lane.key().usable & allowance.held;
    const Request* elder = oldest_viable(lane, open, allowance, now);
    if (elder != nullptr && is_passed(*elder, lane) && !quota_.has_room_for_both(*elder, request))
      return elder;
  }
  return nullptr;
}

const Request* Precedence::oldest_viable(const Lane& lane, const DeviceSet& open, const Allowance& allowance,
                                         Time now) const {
  const Lane::Key& key = lane.key();
  if (state_.is_gated(lane) || open.count() < key.device_count || !is_ram_viable(key, now)) return nullptr;
  std::array<std::uint64_t, kMaxDevices> rooms;  // NOLINT(*-member-init): only `count` are read
  size_t count = 0;
  size_t with_room_for_first = 0;
  for (DeviceSlot device = 0; device < state_.ledgers.size(); ++device) {
    if (!open[device]) continue;
    rooms[count] = std::min(quota_.quota_room(allowance, key, device),
                            state_.cleared_for(key)[device].eventual_room(
                                key.unit, key.exclusive, state_.policy.protect_horizon, now));
    if (rooms[count++] >= lane.first().terms.size.amount && ++with_room_for_first == key.device_count &&
        state_.bookings.empty())
      return &lane.first();
  }
  if (!state_.bookings.empty()) {
    return lane.oldest([&](std::uint64_t amount, Duration time_limit) {
      size_t fitting = 0;
      for (DeviceSlot device = 0, place = 0; device < state_.ledgers.size(); ++device) {
        if (open[device] && amount <= rooms[place++] &&
            bookings_.leave_room_in_the_end(device, key, amount, time_limit, now))
          ++fitting;
      }
      return fitting >= key.device_count;
    });
  }
  std::sort(rooms.begin(), rooms.begin() + count, std::greater{});
  const std::uint64_t room = rooms[key.device_count - 1];
  return lane.oldest([&](std::uint64_t amount, Duration) { return amount <= room; });
}

// The request of the lane that `request` would pass under strict order, on some device or other.
const Request* Precedence::viable_ahead(const Request& request, const Lane& lane, Time now) const {
  const Request* viable = oldest_viable(lane, lane.key().usable, now);
  return viable != nullptr && would_pass(request, *viable) ? viable : nullptr;
}

DeviceSet Precedence::viable_devices(const Request& viable, const Lane::Key& key, const DeviceSet& devices,
                                     Time now) const {
  DeviceSet found = worth_protecting(viable, quota_.plannable(key, devices & quota_.within_quota(viable)),
                                     state_.cleared_for(key), state_.policy.protect_horizon, now);
  for (DeviceSlot device = 0; !state_.bookings.empty() && device < state_.ledgers.size(); ++device) {
    if (found[device])
      found[device] = bookings_.leave_room_in_the_end(device, key, viable.terms.size.amount,
                                                      viable.terms.time_limit, now);
  }
  return found;
}

bool Precedence::is_kept_for(const Request& request, DeviceSlot device, Time now) const {
  return (request.has_claim && state_.ledgers[device].account(request.id) != nullptr) ||
         bookings_.left_of_own(device, state_.queue.find(request.id)->lane->key(), now) > 0;
}

// Under strict order: a request that `request` would pass by starting on `device`.
const Request* Precedence::strictly_ahead(const Request& request, DeviceSlot device, Time now) const {
  // Those ahead may be waiting for the very lease that has to grow before it can end.
  if (request.holds_while_waiting() || is_kept_for(request, device, now)) return nullptr;
  for (const Lane& lane : state_.queue.lanes()) {
    if (!state_.devices_needed(lane.key()).test(device)) continue;
    const Request* viable = viable_ahead(request, lane, now);
    if (viable == nullptr) continue;
    if (device == state_.ram_device ||
        viable_devices(*viable, lane.key(), DeviceSet().set(device), now).any())
      return viable;
  }
  return nullptr;
}

bool Precedence::is_ram_viable(const Lane::Key& key, Time now) const {
  return key.ram == 0 || key.ram <= state_.cleared_for(key)[state_.ram_device].eventual_room(
                                        Size::Unit::bytes, false, state_.policy.protect_horizon, now);
}

std::vector<LeaseId> Precedence::protectors(Time now) const {
  std::vector<LeaseId> ids = state_.claims;
  for (const Protection& protection : state_.protections) ids.push_back(protection.request);
  for (const PriorityHold& hold : state_.priority_holds) ids.push_back(hold.waiter);
  if (state_.policy.max_overtakes != 0) return ids;
  for (const Lane& lane : state_.queue.lanes()) {
    if (const Request* viable = oldest_viable(lane, lane.key().usable, now)) ids.push_back(viable->id);
  }
  return ids;
}

}  // namespace berth
