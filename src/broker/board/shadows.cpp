#include "broker/board/shadows.hpp"

#include "broker/core.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;
using ShadowState = Shadow::State;

// A broker that is well takes its turn within milliseconds. One that does not sees things differently.
constexpr Duration kTurnPatience = 250ms;
constexpr Duration kFirstTurnPause = 1s;
constexpr unsigned kMaxPauseDoublings = 6;
// The other broker may need a reading of the loads before it answers.
constexpr Duration kAskPatience = 2s;
constexpr Duration kAskAgain = 30s;
// Past its grace, a job that is said to be leaving is no longer counted on.
constexpr Duration kTimeToLeaveElsewhere = 60s;

PlacedLease placed_from(const Core& core, const BoardLease& lease, LeaseId id) {
  PlacedLease placed{id, lease.terms, {}, lease.started};
  placed.priority = lease.priority;
  placed.course = lease.course == Course::is_claim ? Course::is_claim : Course::runs;
  for (const BoardHold& hold : lease.holds) {
    const auto slot = core.board.devices.find(hold.device);
    if (slot != core.board.devices.end() && slot->second != kRamSlot)
      placed.holds.push_back({slot->second, hold.bytes});
  }
  if (core.board.devices.contains(lease.ram.device)) placed.ram = lease.ram.bytes;
  return placed;
}

void take_out(Core& core, Shadow& shadow) {
  const ShadowState state = std::exchange(shadow.state, ShadowState::is_out);
  if (state == ShadowState::waits) core.scheduler.withdraw(shadow.id);
  const bool never_ran =
      state == ShadowState::has_turn || (shadow.lease && shadow.lease->course == Course::is_claim);
  if (state == ShadowState::has_turn || state == ShadowState::holds) {
    if (never_ran) core.scheduler.revoke(shadow.id);
    if (!never_ran) core.scheduler.release(shadow.id, core.now);
  }
  if (state != ShadowState::is_out) core.has_news = true;
}

Course course_of(Core& core, const Peer& peer, Shadow& shadow, const BoardLease& lease) {
  const bool makes_way = lease.course == Course::leaves || lease.course == Course::unloads;
  shadow.leaves_since = makes_way ? std::min(shadow.leaves_since, core.now) : kNever;
  if (makes_way || (shadow.ask && !core.scheduler.is_waiting(shadow.ask->claim))) {
    shadow.ask.reset();
    shadow.ask_lapses = kLongAgo;
  }
  // A server first finishes its requests, however long they take.
  if (makes_way && lease.terms.is_server && !peer.is_silent) return lease.course;
  if (makes_way)
    return core.now < shadow.leaves_since + lease.terms.preempt_grace + kTimeToLeaveElsewhere
               ? lease.course
               : Course::is_stuck;
  if (shadow.ask && core.now < shadow.ask_lapses) return course_after(shadow.ask->way);
  shadow.ask.reset();
  return core.now < shadow.ask_lapses + kAskAgain ? Course::is_stuck : lease.course;
}

// Whether the ledgers would have the same accounts for both, whatever their sizes.
bool has_same_accounts(const PlacedLease& one, const PlacedLease& other) {
  Terms terms = one.terms;
  terms.size = other.terms.size;
  return terms == other.terms && one.ram == other.ram &&
         std::ranges::equal(one.holds, other.holds, {}, &Hold::device, &Hold::device);
}

void enter_lease(Core& core, const Peer& peer, Shadow& shadow, const BoardLease& lease) {
  const PlacedLease placed = placed_from(core, lease, shadow.id);
  const bool was_running = shadow.state == ShadowState::holds && shadow.lease->course != Course::is_claim;
  const bool runs = lease.course != Course::is_claim;
  const bool had_turn = shadow.state == ShadowState::has_turn;
  const PlacedLease* before =
      shadow.state == ShadowState::holds && was_running == runs ? core.scheduler.lease(shadow.id) : nullptr;
  if (before != nullptr && has_same_accounts(*before, placed) && before->holds != placed.holds)
    core.scheduler.resize(shadow.id, Size::of_bytes(placed.holds[0].bytes), core.now);
  if (before == nullptr || !has_same_accounts(*before, placed) || before->holds != placed.holds) {
    take_out(core, shadow);
    if (placed.holds.empty() && placed.ram == 0) return;
    core.scheduler.restore(placed);
    shadow.state = ShadowState::holds;
    if (runs && !was_running && !had_turn) core.scheduler.note_grant_elsewhere(shadow.id, lease.arrived);
  }
  if (before == nullptr || shadow.lease->holds != lease.holds || shadow.lease->ram != lease.ram ||
      shadow.lease->terms != lease.terms) {
    for (const Hold& hold : placed.holds) {
      const auto published =
          std::ranges::find(lease.holds, core.devices[hold.device].info.id, &BoardHold::device);
      core.scheduler.set_growth(shadow.id, hold.device, published->grown);
      core.board.last_taking[hold.device] = ++core.board.takings;
    }
    if (placed.ram > 0) core.board.last_taking[kRamSlot] = ++core.board.takings;
    core.has_news = true;
  }
  const Course course = course_of(core, peer, shadow, lease);
  const std::optional<WayOffer> offer = peer.is_silent ? std::nullopt : lease.offer;
  const PlacedLease& entered = *core.scheduler.lease(shadow.id);
  // A silent broker would tell no job to make way.
  const Course believed = peer.is_silent && course == Course::runs ? Course::is_stuck : course;
  if (entered.course != believed || entered.offer != offer) core.has_news = true;
  core.scheduler.set_course(shadow.id, believed);
  core.scheduler.set_offer(shadow.id, offer);
  core.scheduler.set_yielded(shadow.id, lease.yielded);
  core.scheduler.set_appetite(shadow.id, lease.appetite);
  shadow.waiter.reset();
  if (shadow.lease != lease) shadow.lease = lease;
}

void enter_waiter(Core& core, Shadow& shadow, const BoardWaiter& waiter) {
  if (shadow.state == ShadowState::has_turn && core.now >= shadow.patience_ends) {
    take_out(core, shadow);
    shadow.patience_ends =
        core.now + kFirstTurnPause * (1U << std::min(shadow.missed_turns++, kMaxPauseDoublings));
  }
  if (shadow.state == ShadowState::has_turn ||
      (shadow.state == ShadowState::waits && shadow.waiter == waiter))
    return;
  take_out(core, shadow);
  shadow.lease.reset();
  shadow.waiter = waiter;
  if (!core.board.has_waiters || core.now < shadow.patience_ends) return;
  // Its own broker minds its gate, and plans who makes way for it.
  Request request{
      .id = shadow.id,
      .terms = waiter.terms,
      .priority = waiter.priority,
      .arrived = std::min(waiter.arrived, core.now),
      .device_count = waiter.gpus,
      .allowed = {},
      .ignores_gate = true,
      .ram = core.board.devices.contains(core.devices[kRamSlot].info.id) && core.devices.is_listed(kRamSlot)
                 ? waiter.ram_bytes
                 : 0,
      .waited_before = -waiter.set_back,
      .may_claim = false,
      .is_protected_elsewhere = waiter.is_protected};
  for (const std::string& device : waiter.devices) {
    if (core.board.devices.contains(device)) request.allowed.set(core.board.devices.at(device));
  }
  if (request.allowed.any() && core.scheduler.submit(std::move(request))) shadow.state = ShadowState::waits;
}

void enter_bookings(Core& core, Peer& peer) {
  if (peer.entry.bookings.empty() && peer.booking_ids.empty()) return;
  std::vector<BookingRecord> records;
  std::map<LeaseId, LeaseId> ids;
  for (const BoardBooking& booking : peer.entry.bookings) {
    const auto known = peer.booking_ids.find(booking.id);
    BookingRecord record{known != peer.booking_ids.end() ? known->second : ++core.board.last_id,
                         0,
                         "a booking of " + core.host.user_name(booking.uid),
                         booking.uid,
                         {},
                         booking.exclusive,
                         false,
                         booking.starts_ms,
                         booking.ends_ms};
    for (const BoardHold& hold : booking.holds) {
      const auto slot = core.board.devices.find(hold.device);
      if (slot != core.board.devices.end() && slot->second != kRamSlot)
        record.devices.push_back(core.devices.describe({slot->second, hold.bytes}));
    }
    if (record.devices.empty() || booking.ends_ms <= core.wall_clock_ms(core.now)) continue;
    ids[booking.id] = record.id;
    records.push_back(std::move(record));
  }
  if (ids == peer.booking_ids) return;
  std::set<LeaseId> old;
  for (const auto& [theirs, id] : std::exchange(peer.booking_ids, ids)) old.insert(id);
  replace_bookings_elsewhere(core, old, std::move(records));
}

bool is_own_lease(Core& core, const BoardLease& lease) {
  return lease.token != 0 && core.leases.find_by_token(lease.terms.uid, lease.token) != nullptr;
}

}  // namespace

void enter_peer(Core& core, Peer& peer) {
  std::set<LeaseId> counted;
  const auto shadow_for = [&](LeaseId id) -> Shadow& {
    counted.insert(id);
    Shadow& shadow = peer.shadows[id];
    if (shadow.id == 0) shadow.id = ++core.board.last_id;
    return shadow;
  };
  for (const BoardLease& lease : peer.entry.leases) {
    // A predecessor of this broker may have left its entry under another name.
    const bool counts = !peer.ended.contains(lease.id) &&
                        !(peer.is_silent && (lease.course == Course::is_claim || is_own_lease(core, lease)));
    if (counts) enter_lease(core, peer, shadow_for(lease.id), lease);
  }
  for (const BoardWaiter& waiter : peer.entry.waiters) {
    if (peer.is_silent) break;
    Shadow& shadow = shadow_for(waiter.id);
    if (!core.board.has_waiters) take_out(core, shadow);
    enter_waiter(core, shadow, waiter);
  }
  for (auto entry = peer.shadows.begin(); entry != peer.shadows.end();) {
    if (!counted.contains(entry->first)) take_out(core, entry->second);
    entry = counted.contains(entry->first) ? std::next(entry) : peer.shadows.erase(entry);
  }
  enter_bookings(core, peer);
}

Shadow* find_shadow(Core& core, LeaseId id) {
  for (auto& [name, peer] : core.board.peers) {
    for (auto& [theirs, shadow] : peer.shadows) {
      if (shadow.id == id) return &shadow;
    }
  }
  return nullptr;
}

void on_turn_elsewhere(Core& core, LeaseId id) {
  Shadow& shadow = *find_shadow(core, id);
  shadow.state = ShadowState::has_turn;
  shadow.patience_ends = core.now + kTurnPatience;
}

void on_refusal_elsewhere(Core& core, LeaseId id) { find_shadow(core, id)->state = ShadowState::is_out; }

void ask_elsewhere(Core& core, const Giver& giver, LeaseId claim) {
  for (auto& [name, peer] : core.board.peers) {
    for (auto& [theirs, shadow] : peer.shadows) {
      if (shadow.id != giver.id) continue;
      // It holds no lease yet, so there is nobody to ask. It just loses the memory that was kept for it.
      if (shadow.state == ShadowState::has_turn) return take_out(core, shadow);
      shadow.ask = BoardAsk{name, theirs, giver.way, claim};
      shadow.ask_lapses = core.now + kAskPatience;
    }
  }
}

std::string name_elsewhere(const Core& core, Uid uid) {
  return uid == core.self.uid && core.self.paths.scope != Paths::Scope::system
             ? "a job of your other broker"
             : "a job of " + core.host.user_name(uid);
}

std::string name_of(const Core& core, LeaseId id) {
  if (const Holding* holding = core.leases.find(id)) return holding->record.name;
  for (const auto& [name, peer] : core.board.peers) {
    for (const auto& [theirs, shadow] : peer.shadows) {
      if (shadow.id == id && (shadow.lease || shadow.waiter))
        return name_elsewhere(core, shadow.lease ? shadow.lease->terms.uid : shadow.waiter->terms.uid) +
               (peer.is_silent ? " whose broker does not answer" : "");
    }
  }
  const auto ticket = core.room.tickets.find(id);
  return ticket == core.room.tickets.end() ? "a job" : ticket->second.request.name;
}

LeaseId shadow_using(const Core& core, DeviceSlot slot, pid_t pid) {
  if (core.board.peers.empty() || pid <= 0) return 0;
  const std::optional<Uid> owner = core.host.owner_of(pid);
  const std::optional<Token> mark = owner ? core.host.mark_of(pid) : std::nullopt;
  for (const auto& [name, peer] : core.board.peers) {
    for (const auto& [theirs, shadow] : peer.shadows) {
      if (shadow.state != ShadowState::holds || core.scheduler.ledgers()[slot].account(shadow.id) == nullptr)
        continue;
      const BoardLease& lease = *shadow.lease;
      const bool is_listed = peer.entry.pid_namespace == core.self.pid_namespace &&
                             std::ranges::count(lease.processes, pid, &ProcessId::pid) > 0;
      if ((is_listed || mark == lease.token) && (!owner || core.host.may_be_work_of(lease.terms.uid, pid)))
        return shadow.id;
    }
  }
  return 0;
}

void add_uses_elsewhere(const Core& core, DeviceSlot slot, Reading& reading) {
  Bytes left = reading.used;
  for (const Reading::LeaseUse& use : reading.leases) left = less(left, use.bytes);
  for (const auto& [name, peer] : core.board.peers) {
    for (const auto& [theirs, shadow] : peer.shadows) {
      if (shadow.state != ShadowState::holds || core.scheduler.ledgers()[slot].account(shadow.id) == nullptr)
        continue;
      const auto hold =
          std::ranges::find(shadow.lease->holds, core.devices[slot].info.id, &BoardHold::device);
      const Bytes used = std::min(left, slot == kRamSlot ? shadow.lease->ram.used : hold->used);
      left -= used;
      reading.leases.push_back({shadow.id, used});
    }
  }
}

}  // namespace berth
