// The scheduler's choices: who is protected, who starts next, and where.
#include <algorithm>
#include <array>
#include <tuple>

#include "scheduler/scheduler.hpp"

namespace berth {

void Scheduler::schedule(Time now, Decisions& decisions) {
  if (devices_changed_) recheck_waiters(decisions);
  if (queue_.empty()) return;

  // Requests that could use these wait for their readings. Placing them elsewhere, or letting a later request
  // go first, would make the order depend on which driver call happened to return first.
  DeviceSet undecided;
  for (DeviceSlot device = 0; device < ledgers_.size(); ++device) {
    undecided[device] = ledgers_[device].is_stale(now) && now < ledgers_[device].patience_ends();
  }
  for (;;) {
    update_views();
    update_protections(now);
    const Request* next = next_to_start(undecided, now);
    if (next == nullptr) return;
    std::vector<Hold> holds = place(*queue_.find(next->id), now);

    DeviceSet chosen;
    for (const Hold& hold : holds) chosen.set(hold.device);
    if (needs_cooling_bytes(*next, holds)) {
      undecided |= chosen;
      if (next->ram > 0) undecided.set(ram_device_);
      decisions.imminent.push_back(next->id);
      continue;
    }
    // place() left the devices that it had to choose from in rooms_.
    if (rooms_.size() == holds.size())
      shortage_.note_grant(*next, holds[0].bytes, queue_.find(next->id)->lane->key().usable, now);
    const Request request = withdraw(next->id);
    queue_.note_grant(request, chosen, policy_.max_overtakes == kAnyOvertakes ? 0 : policy_.max_overtakes);
    // A head start is charged twice until the next reading, which errs on the safe side.
    if (request.grows == 0) restore({request.id, request.terms, std::move(holds), now, request.ram});
    if (request.grows != 0) resize(request.grows, request.terms.size, now);
    (request.grows == 0 ? decisions.granted : decisions.grown).push_back(request.id);
  }
}

bool Scheduler::needs_cooling_bytes(const Request& request, const std::vector<Hold>& holds) const {
  const auto is_unconfirmed = [](const Ledger& ledger, Bytes bytes, bool exclusive) {
    return ledger.cooling() > 0 && (exclusive || bytes > less(ledger.available(), ledger.cooling()));
  };
  if (request.ram > 0 && is_unconfirmed(ledgers_[ram_device_], request.ram, false)) return true;
  return std::ranges::any_of(holds, [&](const Hold& hold) {
    return is_unconfirmed(ledgers_for(request)[hold.device], hold.bytes, request.terms.exclusive);
  });
}

DeviceSet Scheduler::plannable(const Lane::Key& key, const DeviceSet& devices) const {
  if (!book_.is_active()) return devices;
  const Allowance allowance = allowance_for(key);
  return allowance.left.gpus >= key.device_count ? devices : devices & allowance.held;
}

// The oldest request of the lane, within its quota, that could start on `devices` once the leases that are
// not lasting have ended.
const Request* Scheduler::oldest_hopeful(const Lane& lane, const DeviceSet& devices, Time now) const {
  const Lane::Key& key = lane.key();
  const DeviceSet open = plannable(key, devices);
  if (is_gated(lane) || open.count() < key.device_count || !can_hope_for_ram(key, now)) return nullptr;
  const Allowance allowance = allowance_for(key);
  std::array<std::uint64_t, kMaxDevices> rooms;  // NOLINT(*-member-init): only `count` are read
  size_t count = 0;
  size_t with_room_for_first = 0;
  for (DeviceSlot device = 0; device < ledgers_.size(); ++device) {
    if (!open[device]) continue;
    rooms[count] = std::min(
        quota_room(allowance, key, device),
        ledgers_for(key)[device].eventual_room(key.unit, key.exclusive, policy_.protect_horizon, now));
    if (rooms[count++] >= lane.first().terms.size.amount && ++with_room_for_first == key.device_count)
      return &lane.first();
  }
  std::sort(rooms.begin(), rooms.begin() + count, std::greater{});
  const std::uint64_t room = rooms[key.device_count - 1];
  return lane.oldest([&](std::uint64_t amount, Duration) { return amount <= room; });
}

void Scheduler::update_protections(Time now) {
  if (policy_.max_overtakes == 0) return;
  const Duration horizon = policy_.protect_horizon;
  std::erase_if(protections_, [&](const Protection& protection) {
    const Lane::Entry& entry = *queue_.find(protection.request);
    const Lane::Key& key = entry.lane->key();
    return is_gated(*entry.lane) || !can_hope_for_ram(key, now) ||
           worth_protecting(entry.request, plannable(key, protection.devices & within_quota(entry.request)),
                            ledgers_for(key), horizon, now) != protection.devices;
  });
  for (Protection& protection : protections_) {
    // Leases that end early bring its start nearer; nothing may put it off.
    const Request& request = queue_.find(protection.request)->request;
    protection.start_by = std::min(
        protection.start_by,
        protect(request, protection.devices, ledgers_for(request), protection.first_newcomer, now).start_by);
  }
  while (protect_next(now)) {
  }
}

// A request that could follow a protected one onto its devices protects only where that one cannot go:
// draining several cards for requests that could take turns on the first would idle them for nothing.
bool Scheduler::protect_next(Time now) {
  DeviceSet taken;
  DeviceSet wanted;
  for (const Protection& protection : protections_) {
    taken |= protection.devices;
    wanted |= queue_.find(protection.request)->lane->key().usable;
  }
  // Users take turns, or one whose thousand requests had all been passed would protect a thousand times.
  const auto turn = [&](const Request* request) {
    const auto last = last_protected_.find(request->terms.uid);
    return std::pair(last == last_protected_.end() ? 0 : last->second, request->arrival());
  };
  const bool is_ram_taken = std::ranges::any_of(protections_, &Protection::has_ram);
  const Request* starving = nullptr;
  DeviceSet open_to_it;
  for (const Lane& lane : queue_.lanes()) {
    const Request* oldest = lane.oldest([](std::uint64_t, Duration) { return true; });
    if (!lane.is_starving(*oldest, policy_.max_overtakes) || (is_ram_taken && lane.key().ram > 0)) continue;
    const DeviceSet& usable = lane.key().usable;
    const DeviceSet open = (usable & taken).any() ? usable & ~(wanted | taken) : usable;
    const Request* hopeful = oldest_hopeful(lane, open, now);
    if (hopeful == nullptr || !lane.is_starving(*hopeful, policy_.max_overtakes)) continue;
    if (starving != nullptr && turn(starving) < turn(hopeful)) continue;
    starving = hopeful;
    open_to_it = plannable(lane.key(), open);
  }
  if (starving == nullptr) return false;
  const DeviceSet candidates = worth_protecting(*starving, open_to_it & within_quota(*starving),
                                                ledgers_for(*starving), policy_.protect_horizon, now);
  protections_.push_back(protect(*starving, candidates, ledgers_for(*starving), next_admission_, now));
  last_protected_[starving->terms.uid] = next_admission_;
  return true;
}

std::vector<LeaseId> Scheduler::protectors(Time now) const {
  std::vector<LeaseId> ids;
  for (const Protection& protection : protections_) ids.push_back(protection.request);
  if (policy_.max_overtakes != 0) return ids;
  for (const Lane& lane : queue_.lanes()) {
    if (const Request* hopeful = oldest_hopeful(lane, lane.key().usable, now)) ids.push_back(hopeful->id);
  }
  return ids;
}

const Protection* Scheduler::protection_on(DeviceSlot device) const {
  for (const Protection& protection : protections_) {
    if (device == ram_device_ ? protection.has_ram : protection.devices[device]) return &protection;
  }
  return nullptr;
}

// The request of the lane that `request` would pass under strict order, on some device or other.
const Request* Scheduler::hopeful_ahead(const Request& request, const Lane& lane, Time now) const {
  const Request* hopeful = oldest_hopeful(lane, lane.key().usable, now);
  return hopeful != nullptr && would_pass(request, *hopeful) ? hopeful : nullptr;
}

DeviceSet Scheduler::hoped_for(const Request& hopeful, const Lane::Key& key, const DeviceSet& devices,
                               Time now) const {
  return worth_protecting(hopeful, plannable(key, devices & within_quota(hopeful)), ledgers_for(key),
                          policy_.protect_horizon, now);
}

// Under strict order: a request that `request` would pass by starting on `device`.
const Request* Scheduler::strictly_ahead(const Request& request, DeviceSlot device, Time now) const {
  // Those ahead may be waiting for the very lease that has to grow before it can end.
  if (request.grows != 0) return nullptr;
  for (const Lane& lane : queue_.lanes()) {
    if (!devices_needed(lane.key()).test(device)) continue;
    const Request* hopeful = hopeful_ahead(request, lane, now);
    if (hopeful == nullptr) continue;
    if (device == ram_device_ || hoped_for(*hopeful, lane.key(), DeviceSet().set(device), now).any())
      return hopeful;
  }
  return nullptr;
}

// The same for all of rooms_ at once, which costs no more than for one.
void Scheduler::leave_rooms_to_those_ahead(const Request& asker, Time now) {
  if (asker.grows != 0) return;
  for (const Lane& lane : queue_.lanes()) {
    const Request* hopeful = rooms_.empty() ? nullptr : hopeful_ahead(asker, lane, now);
    if (hopeful == nullptr) continue;
    DeviceSet with_room;
    for (const Room& room : rooms_) with_room.set(room.device);
    const DeviceSet taken = hoped_for(*hopeful, lane.key(), with_room, now);
    std::erase_if(rooms_, [&](const Room& room) { return taken[room.device]; });
  }
}

// Several devices are granted together, so their readings must be good at the same moment. Slow readings end
// at different times, so each stays good for as long as the slowest device needs to finish one reading and
// make the next.
Duration Scheduler::max_reading_age(const Lane::Key& key) const {
  Duration slowest{};
  for (DeviceSlot device = 0; key.device_count > 1 && device < ledgers_.size(); ++device) {
    if (key.usable[device]) slowest = std::max(slowest, ledgers_[device].reading_time());
  }
  return kMaxReadingAge + (slowest > kReadingPatience ? 2 * slowest : Duration());
}

Scheduler::Room Scheduler::room_on(DeviceSlot device, const Lane::Key& key, LeaseId asker, Time now) const {
  const Ledger& ledger = ledgers_for(key)[device];
  if (ledger.is_stale(now) && ledger.is_stale(now, max_reading_age(key))) return {device, 0, 0, {}};
  // Cooling bytes count as free while their reading is worth waiting for; schedule() then waits for it.
  const Bytes withheld = now < ledger.patience_ends() ? 0 : ledger.cooling();
  const std::uint64_t free = ledger.room(key.unit, key.exclusive, withheld);
  const Protection* protection = free == 0 ? nullptr : protection_on(device);
  if (protection == nullptr || protection->request == asker) return {device, free, 0, {}};

  // The protected request waits for its elders to end in any case, and one that cannot grow might never.
  const Ledger::Account* grower =
      key.alone == 0 ? nullptr : ledgers_[device].account(queue_.find(key.alone)->request.grows);
  if (grower != nullptr && grower->admission < protection->first_newcomer) return {device, free, 0, {}};

  const Request& starving = queue_.find(protection->request)->request;
  const Ledger& as_seen = key.alone == 0 ? ledgers_for(starving)[device] : ledger;
  const Terms wanted = device == ram_device_ ? ram_terms(starving.terms, starving.ram) : starving.terms;
  const Bytes spare =
      key.exclusive ? 0 : spare_bytes(*protection, wanted, as_seen, policy_.protect_horizon, now);
  const std::uint64_t any =
      key.unit == Size::Unit::bytes || spare == 0 ? spare : share_of(ledger.whole(), spare);
  if (protection->start_by == kNever) return {device, std::min(any, free), 0, {}};
  return {device, std::min(any, free), free, protection->start_by - now};
}

// Fills rooms_ for a lane; `asker`, if given, is the one request of it that is being tried.
void Scheduler::find_rooms(const Lane::Key& key, const Request* asker, Time now) {
  rooms_.clear();
  const std::optional<Duration> longest = longest_with_ram(key, asker, now);
  if (!longest) return;
  longest_ = *longest;
  allowance_ = allowance_for(key);
  const std::span<const Ledger> ledgers = ledgers_for(key);
  const Bytes least = asker != nullptr && key.unit == Size::Unit::bytes ? asker->terms.size.amount : 0;
  for (DeviceSlot device = 0; device < ledgers.size(); ++device) {
    // While requests wait most devices are plainly too full, and this is the scheduler's hottest loop.
    const Ledger& ledger = ledgers[device];
    const bool is_full =
        (key.exclusive && ledger.jobs() > 0) || least > less(ledger.capacity(), ledger.charged());
    if (is_full || !key.usable[device]) continue;
    Room room = room_on(device, key, asker == nullptr ? 0 : asker->id, now);
    const std::uint64_t allowed = quota_room(allowance_, key, device);
    room.any = std::min(room.any, allowed);
    room.brief = std::min(room.brief, allowed);
    if (room.any > 0 || room.brief > 0) rooms_.push_back(room);
  }
  if (policy_.max_overtakes == 0 && asker != nullptr) leave_rooms_to_those_ahead(*asker, now);
}

bool Scheduler::fits_rooms(std::uint32_t device_count, std::uint64_t amount, Duration time_limit) const {
  if (time_limit > longest_) return false;
  std::uint64_t new_devices = 0;
  for (const Room& room : rooms_) {
    if (!room.fits(amount, time_limit)) continue;
    if ((allowance_.held[room.device] || new_devices++ < allowance_.left.gpus) && --device_count == 0)
      return true;
  }
  return false;
}

const Request* Scheduler::first_to_fit(const Lane& lane, Time now) {
  const auto fits = [&](std::uint64_t amount, Duration time_limit) {
    return fits_rooms(lane.key().device_count, amount, time_limit);
  };
  find_rooms(lane.key(), nullptr, now);
  const Request* first = lane.oldest(fits);
  if (first == nullptr || policy_.max_overtakes != 0) return first;
  find_rooms(lane.key(), first, now);
  return fits(first->terms.size.amount, first->terms.time_limit) ? first : nullptr;
}

const Request* Scheduler::next_to_start(const DeviceSet& undecided, Time now) {
  for (const Protection& protection : protections_) {
    const Lane::Entry& entry = *queue_.find(protection.request);
    const Request& request = entry.request;
    if ((devices_needed(entry.lane->key()) & undecided).any()) continue;
    find_rooms(entry.lane->key(), &request, now);
    if (fits_rooms(request.device_count, request.terms.size.amount, request.terms.time_limit))
      return &request;
  }

  const Request* best = nullptr;
  const Request* best_of_user = nullptr;
  const auto end_of_user = [&] {
    const auto turn = [&](const Request* request) {
      return std::pair(queue_.turn_of(request->terms.uid), request->arrival());
    };
    if (best_of_user != nullptr && (best == nullptr || turn(best_of_user) < turn(best))) best = best_of_user;
    best_of_user = nullptr;
  };
  for (const Lane& lane : queue_.lanes()) {
    if (best_of_user != nullptr && best_of_user->terms.uid != lane.key().uid) end_of_user();
    if (best_of_user != nullptr && best_of_user->priority > lane.key().priority) continue;
    if (is_gated(lane) || (devices_needed(lane.key()) & undecided).any()) continue;
    const Request* first = first_to_fit(lane, now);
    if (first != nullptr && (best_of_user == nullptr || goes_before(*first, *best_of_user)))
      best_of_user = first;
  }
  end_of_user();
  return best;
}

bool Scheduler::larger_request_waits(const Lane::Entry& entry) const {
  for (DeviceSlot device = 0; device < ledgers_.size(); ++device) {
    if (!entry.lane->key().usable[device]) continue;
    const Ledger& ledger = ledgers_[device];
    const Bytes own = ledger.bytes_for(entry.request.terms.size);
    for (const Lane& lane : queue_.lanes()) {
      if (!lane.key().usable[device]) continue;
      if (lane.key().exclusive || ledger.bytes_for({lane.key().unit, lane.largest()}) > own) return true;
    }
  }
  return false;
}

Scheduler::Rank Scheduler::rank(const Request& request, const Ledger& ledger, DeviceSlot device, bool pack,
                                const DeviceSet& spoiled) {
  const bool is_elsewhere = std::ranges::count(request.head_start, device, &Hold::device) == 0;
  const auto preference = std::ranges::find(request.preferred, device) - request.preferred.begin();
  const size_t jobs = ledger.jobs() + (spoiled[device] ? Shortage::kJobsWorth : 0);
  // A whole GPU is what background use leaves, so the best fit would be the card with the largest desktop.
  if (request.terms.size == Size())
    return {preference, is_elsewhere, ledger.foreign() / kGiB, ledger.capacity(), device};
  return {preference, is_elsewhere, pack ? 0 : jobs, ledger.available(), device};
}

const PlacedLease* Scheduler::start_at_once(const Request& request, Time now) {
  const Terms& terms = request.terms;
  const bool is_plain = request.device_count == 1 && request.grows == 0 && request.head_start.empty() &&
                        !terms.exclusive && terms.size.unit == Size::Unit::bytes && terms.size.amount > 0;
  if (!is_plain || request.ram > 0 || book_.is_active() || !queue_.empty() || gate_closed_) return nullptr;
  const bool pack = policy_.placement == Placement::pack;
  const DeviceSet spoiled = pack ? DeviceSet() : shortage_.spoiled_by(terms, ledgers_, now);
  std::optional<DeviceSlot> best;
  for (DeviceSlot device = 0; device < ledgers_.size(); ++device) {
    if (!request.allowed[device] || device == ram_device_) continue;
    const Ledger& ledger = ledgers_[device];
    if (ledger.is_stale(now) || ledger.cooling() > 0) return nullptr;
    if (terms.size.amount > ledger.room(Size::Unit::bytes, false, 0)) continue;
    if (!best ||
        rank(request, ledger, device, pack, spoiled) < rank(request, ledgers_[*best], *best, pack, spoiled))
      best = device;
  }
  if (!best) return nullptr;
  PlacedLease& lease = new_lease(request.id);
  lease.terms = terms;
  lease.holds.push_back({*best, terms.size.amount});
  lease.started = now;
  open_accounts(lease);
  return &lease;
}

std::vector<Hold> Scheduler::place(const Lane::Entry& entry, Time now) {
  const Request& request = entry.request;
  const Terms& terms = request.terms;
  find_rooms(entry.lane->key(), &request, now);
  std::erase_if(rooms_, [&](const Room& room) { return !room.fits(terms.size.amount, terms.time_limit); });
  ensure(rooms_.size() >= request.device_count, "room for the chosen request");

  if (rooms_.size() > 1) {
    const bool pack = policy_.placement == Placement::pack || larger_request_waits(entry);
    const DeviceSet spoiled = pack ? DeviceSet() : shortage_.spoiled_by(terms, ledgers_, now);
    std::ranges::partial_sort(
        rooms_, book_.is_active() ? rooms_.end() : rooms_.begin() + request.device_count, {},
        [&](const Room& room) {
          return rank(request, ledgers_for(entry.lane->key())[room.device], room.device, pack, spoiled);
        });
  }
  std::vector<Hold> holds;
  std::uint64_t new_devices = 0;
  for (const Room& room : rooms_) {
    if (holds.size() == request.device_count) break;
    if (!allowance_.held[room.device] && new_devices++ >= allowance_.left.gpus) continue;
    const Ledger& ledger = ledgers_for(entry.lane->key())[room.device];
    const Bytes withheld = now < ledger.patience_ends() ? 0 : ledger.cooling();
    holds.push_back({room.device, std::min(ledger.bytes_for(terms.size), ledger.available() - withheld)});
  }
  if (request.preferred.empty()) std::ranges::sort(holds, {}, &Hold::device);
  return holds;
}

}  // namespace berth
