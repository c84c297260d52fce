#include "scheduler/chooser.hpp"

#include <algorithm>

#include "scheduler/packing_rules.hpp"

namespace berth {

bool Chooser::fits(const Request& request, Time now) {
  find_rooms(*state_.queue.find(request.id)->lane, &request, now);
  return fits_rooms(request.device_count, request.terms.size.amount, request.terms.time_limit);
}

DeviceSet Chooser::devices_with_room(const Terms& terms) const {
  DeviceSet devices;
  for (const Room& room : rooms_) devices[room.device] = room.fits(terms.size.amount, terms.time_limit);
  return devices;
}

const Request* Chooser::next_to_start(bool preemptible, const DeviceSet& undecided, Time now) {
  for (const Protection& protection : state_.protections) {
    const Lane::Entry& entry = *state_.queue.find(protection.request);
    if (protection.is_preemptible != preemptible || entry.request.has_claim) continue;
    if ((state_.devices_needed(entry.lane->key()) & undecided).none() && fits(entry.request, now))
      return &entry.request;
  }

  const Request* best = nullptr;
  const Request* best_of_user = nullptr;
  const auto end_of_user = [&] {
    const auto turn = [&](const Request* request) {
      return std::pair(state_.queue.turn_of(request->terms.party()), request->arrival());
    };
    if (best_of_user != nullptr && (best == nullptr || turn(best_of_user) < turn(best))) best = best_of_user;
    best_of_user = nullptr;
  };
  for (const Lane& lane : state_.queue.lanes()) {
    if (lane.key().preemptible != preemptible || lane.first().has_claim) continue;
    if (best_of_user != nullptr && best_of_user->terms.uid != lane.key().uid) end_of_user();
    if (best_of_user != nullptr && best_of_user->priority > lane.key().priority) continue;
    if (state_.is_gated(lane) || (state_.devices_needed(lane.key()) & undecided).any()) continue;
    const Request* first = first_to_fit(lane, now);
    if (first != nullptr && precedence_.owed_the_quota(*first, now) != nullptr) continue;
    if (first != nullptr && (best_of_user == nullptr || state_.queue.is_served_before(*first, *best_of_user)))
      best_of_user = first;
  }
  end_of_user();
  return best;
}

std::vector<Hold> Chooser::place(const Lane::Entry& entry, Time now) {
  const Request& request = entry.request;
  const Terms& terms = request.terms;
  find_rooms(*entry.lane, &request, now);
  std::erase_if(rooms_, [&](const Room& room) { return !room.fits(terms.size.amount, terms.time_limit); });
  ensure(rooms_.size() >= request.device_count, "room for the chosen request");

  if (rooms_.size() > 1) {
    const bool pack = state_.policy.placement == Placement::pack || larger_request_waits(entry);
    const DeviceSet spoiled = pack ? DeviceSet() : state_.shortage.spoiled_by(terms, state_.ledgers, now);
    std::ranges::partial_sort(rooms_,
                              state_.book.is_active() ? rooms_.end() : rooms_.begin() + request.device_count,
                              {}, [&](const Room& room) {
                                return rank(request, state_.ledgers_for(entry.lane->key())[room.device],
                                            room.device, pack, spoiled, now);
                              });
  }
  if (!state_.bookings.empty() || request.has_claim) {
    // What is kept for it anyway is used first.
    std::stable_partition(rooms_.begin(), rooms_.end(), [&](const Room& room) {
      return state_.ledgers[room.device].account(request.id) != nullptr ||
             bookings_.left_of_own(room.device, entry.lane->key(), now) > 0;
    });
  }
  std::vector<Hold> holds;
  std::uint64_t new_devices = 0;
  for (const Room& room : rooms_) {
    if (holds.size() == request.device_count) break;
    if (!allowance_.held[room.device] && new_devices++ >= allowance_.left.gpus) continue;
    const Ledger& ledger = state_.ledgers_for(entry.lane->key())[room.device];
    const Bytes withheld = now < ledger.patience_ends() ? 0 : ledger.cooling();
    holds.push_back({room.device, std::min(ledger.bytes_for(terms.size), ledger.available() - withheld)});
  }
  if (request.preferred.empty()) std::ranges::sort(holds, {}, &Hold::device);
  return holds;
}

bool Chooser::needs_cooling_bytes(const Request& request, const std::vector<Hold>& holds) const {
  const auto is_unconfirmed = [](const Ledger& ledger, Bytes bytes, bool exclusive) {
    return ledger.cooling() > 0 && (exclusive || bytes > less(ledger.available(), ledger.cooling()));
  };
  if (request.ram > 0 && is_unconfirmed(state_.ledgers_for(request)[state_.ram_device], request.ram, false))
    return true;
  return std::ranges::any_of(holds, [&](const Hold& hold) {
    return is_unconfirmed(state_.ledgers_for(request)[hold.device], hold.bytes, request.terms.exclusive);
  });
}

// Fills rooms_ for a lane; `asker`, if given, is the one request of it that is being tried.
void Chooser::find_rooms(const Lane& lane, const Request* asker, Time now) {
  const Lane::Key& key = lane.key();
  rooms_.clear();
  const std::optional<Duration> longest = room_rules_.longest_with_ram(key, asker, now);
  if (!longest) return;
  longest_ = *longest;
  allowance_ = quota_.allowance_for(key);
  const std::span<const Ledger> ledgers = state_.ledgers_for(key);
  const Bytes least = asker != nullptr && key.unit == Size::Unit::bytes ? asker->terms.size.amount : 0;
  for (DeviceSlot device = 0; device < ledgers.size(); ++device) {
    // While requests wait most devices are plainly too full, and this is the scheduler's hottest loop.
    const Ledger& ledger = ledgers[device];
    const bool is_full = (key.exclusive && ledger.bars_exclusive(key.unit)) ||
                         least > less(ledger.capacity(), ledger.charged());
    if (is_full || !key.usable[device]) continue;
    Room room = room_rules_.room_on(device, key, asker == nullptr ? 0 : asker->id, now);
    const std::uint64_t allowed = quota_.quota_room(allowance_, key, device);
    room.any = std::min(room.any, allowed);
    room.brief = std::min(room.brief, allowed);
    if (room.any > 0 || room.brief > 0) rooms_.push_back(std::move(room));
  }
  if (key.pace.is_paced && !rooms_.empty()) {
    const PackingRules packing(state_, lane, now);
    std::erase_if(rooms_, [&](const Room& room) { return packing.crowding_on(room.device).has_value(); });
  }
  // The packing rules have allowed it only the devices that it has claimed.
  if (asker != nullptr && asker->has_claim && asker->terms.pace.is_paced)
    std::erase_if(
        rooms_, [&](const Room& room) { return state_.ledgers[room.device].account(asker->id) == nullptr; });
  if (state_.policy.max_overtakes == 0 && asker != nullptr) leave_rooms_to_those_ahead(*asker, now);
}

// The same for all of rooms_ at once, which costs no more than for one.
void Chooser::leave_rooms_to_those_ahead(const Request& asker, Time now) {
  if (asker.holds_while_waiting()) return;
  for (const Lane& lane : state_.queue.lanes()) {
    const Request* viable = rooms_.empty() ? nullptr : precedence_.viable_ahead(asker, lane, now);
    if (viable == nullptr) continue;
    DeviceSet with_room;
    for (const Room& room : rooms_) with_room.set(room.device);
    const DeviceSet taken = precedence_.viable_devices(*viable, lane.key(), with_room, now);
    std::erase_if(rooms_, [&](const Room& room) {
      return taken[room.device] && !precedence_.is_kept_for(asker, room.device, now);
    });
  }
}

bool Chooser::fits_rooms(std::uint32_t device_count, std::uint64_t amount, Duration time_limit) const {
  if (time_limit > longest_) return false;
  std::uint64_t new_devices = 0;
  for (const Room& room : rooms_) {
    if (!room.fits(amount, time_limit)) continue;
    if ((allowance_.held[room.device] || new_devices++ < allowance_.left.gpus) && --device_count == 0)
      return true;
  }
  return false;
}

const Request* Chooser::first_to_fit(const Lane& lane, Time now) {
  const auto has_room = [&](std::uint64_t amount, Duration time_limit) {
    return fits_rooms(lane.key().device_count, amount, time_limit);
  };
  find_rooms(lane, nullptr, now);
  const Request* first = lane.oldest(has_room);
  if (first == nullptr || state_.policy.max_overtakes != 0) return first;
  find_rooms(lane, first, now);
  return has_room(first->terms.size.amount, first->terms.time_limit) ? first : nullptr;
}

bool Chooser::larger_request_waits(const Lane::Entry& entry) const {
  for (DeviceSlot device = 0; device < state_.ledgers.size(); ++device) {
    if (!entry.lane->key().usable[device]) continue;
    const Ledger& ledger = state_.ledgers[device];
    const Bytes own = ledger.bytes_for(entry.request.terms.size);
    for (const Lane& lane : state_.queue.lanes()) {
      if (!lane.key().usable[device]) continue;
      if (lane.key().exclusive || ledger.bytes_for({lane.key().unit, lane.largest()}) > own) return true;
    }
  }
  return false;
}

Chooser::Rank Chooser::rank(const Request& request, const Ledger& ledger, DeviceSlot device, bool pack,
                            const DeviceSet& spoiled, Time now) const {
  const bool has_no_head_start = std::ranges::count(request.head_start, device, &Hold::device) == 0;
  const auto preference = std::ranges::find(request.preferred, device) - request.preferred.begin();
  const size_t jobs = ledger.jobs() + (spoiled[device] ? Shortage::kJobsWorth : 0);
  // A whole GPU is what background use leaves, so the best fit would be the card with the largest desktop.
  if (request.terms.size == Size())
    return {preference, has_no_head_start, 0, ledger.foreign() / kGiB, ledger.capacity(), device};
  const std::uint32_t busyness =
      pack ? 0 : PackingRules::busyness(state_, device, spoiled[device] ? Shortage::kJobsWorth : 0, now);
  return {preference, has_no_head_start, busyness, pack ? 0 : jobs, ledger.available(), device};
}

std::optional<DeviceSlot> Chooser::place_at_once(const Request& request, Time now) const {
  const Terms& terms = request.terms;
  const bool is_plain = request.device_count == 1 && request.grows == 0 && request.head_start.empty() &&
                        !terms.exclusive && terms.size.unit == Size::Unit::bytes && terms.size.amount > 0;
  if (!is_plain || request.ram > 0 || terms.pace.is_paced || state_.book.is_active() ||
      !state_.queue.empty() || state_.gate_closed || !state_.bookings.empty())
    return std::nullopt;
  const bool pack = state_.policy.placement == Placement::pack;
  const DeviceSet spoiled = pack ? DeviceSet() : state_.shortage.spoiled_by(terms, state_.ledgers, now);
  std::optional<DeviceSlot> best;
  for (DeviceSlot device = 0; device < state_.ledgers.size(); ++device) {
    if (!request.allowed[device] || device == state_.ram_device) continue;
    const Ledger& ledger = state_.ledgers[device];
    if (ledger.is_stale(now) || ledger.cooling() > 0) return std::nullopt;
    if (terms.size.amount > ledger.room(Size::Unit::bytes, false, 0)) continue;
    if (!best || rank(request, ledger, device, pack, spoiled, now) <
                     rank(request, state_.ledgers[*best], *best, pack, spoiled, now))
      best = device;
  }
  return best;
}

}  // namespace berth
