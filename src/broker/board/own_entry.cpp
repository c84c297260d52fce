#include "broker/board/own_entry.hpp"

#include "broker/core.hpp"

namespace berth {
namespace {

constexpr Duration kHeartbeat = std::chrono::seconds(1);
// Between a grant and the news of its keeper no process can be named. A keeper starts a new broker sooner.
constexpr Duration kTimeToStart = std::chrono::seconds(3);
// Use is published in steps, so that the entry does not change with every reading.
constexpr Bytes kUseStep = 64 * kMiB;
constexpr unsigned kMaxCollisionDoublings = 6;

bool is_shared(const Core& core, DeviceSlot slot) {
  const DeviceInfo& info = core.devices[slot].info;
  return slot == kRamSlot || !info.is_pool() || info.is_default_pool;
}

BoardHold hold_of(const Core& core, LeaseId id, DeviceSlot slot) {
  const Ledger::Account& account = *core.scheduler.ledgers()[slot].account(id);
  const DeviceInfo& info = core.devices[slot].info;
  // A claim for a growth that others have already made room for can have no bytes.
  return {info.id, std::max<Bytes>(account.reserved, 1), account.grown,
          info.is_pool() ? account.observed / kUseStep * kUseStep : 0};
}

// The figures are published in steps too.
Appetite appetite_to_publish(const Appetites::Portion& portion) {
  constexpr std::uint32_t kPercentStep = 10;
  const auto in_steps = [](std::uint32_t percent) {
    return (percent + kPercentStep / 2) / kPercentStep * kPercentStep;
  };
  return {portion.load_percent ? std::optional(in_steps(*portion.load_percent)) : std::nullopt,
          in_steps(portion.cpu_percent), portion.ram_to_come / kUseStep * kUseStep};
}

// A kind would tell other users which command it is, so they get only its figures.
Terms terms_to_publish(Terms terms, const Appetite& expected) {
  terms.pace.kind = 0;
  terms.pace.expected = expected;
  return terms;
}

BoardLease lease_from(const Core& core, const PlacedLease& placed) {
  BoardLease lease{.id = placed.id,
                   .terms = terms_to_publish(placed.terms, {}),
                   .priority = placed.priority,
                   .started = placed.started,
                   .course = placed.course,
                   .offer = placed.offer,
                   .appetite = appetite_to_publish(core.scheduler.appetites().portion_of(placed, core.now))};
  for (const Hold& hold : placed.holds) {
    if (is_shared(core, hold.device)) lease.holds.push_back(hold_of(core, placed.id, hold.device));
  }
  if (placed.ram > 0) lease.ram = hold_of(core, placed.id, kRamSlot);
  return lease;
}

BoardLease entry_for(const Core& core, const Holding& holding) {
  const LeaseRecord& record = holding.record;
  BoardLease lease = lease_from(core, *core.scheduler.lease(record.id));
  lease.arrived = std::max(record.started - record.waited, Time());
  lease.yielded = record.findings.is_unloaded;
  lease.token = record.token;
  // A runner outlives its jobs, so it is not listed as proof that a submitted job lives.
  const bool is_owners =
      record.holder == Holder::process || (record.holder == Holder::job && record.extras.job == 0);
  for (const ProcessId process :
       {is_owners ? record.owner : ProcessId(), record.keeper, record.command, holding.processes.sentinel}) {
    if (process.pid != 0) lease.processes.push_back(process);
  }
  const std::vector<ProcessId>& members = holding.processes.members;
  const size_t newest = std::min(members.size(), kMaxEntryProcesses - lease.processes.size());
  lease.processes.insert(lease.processes.end(), members.end() - static_cast<std::ptrdiff_t>(newest),
                         members.end());
  if (record.holder == Holder::manual) lease.lasts_until = holding.expires();
  if (record.holder == Holder::job && record.keeper.pid == 0) {
    lease.lasts_until = record.started + kTimeToStart;
    lease.processes.push_back(record.owner);
  }
  std::erase(lease.processes, ProcessId());
  std::ranges::sort(lease.processes);
  lease.processes.erase(std::unique(lease.processes.begin(), lease.processes.end()), lease.processes.end());
  lease.processes.resize(std::min(lease.processes.size(), kMaxEntryProcesses));
  return lease;
}

// A request that the scheduler has given memory to, or keeps memory for.
BoardLease entry_for(const Core& core, const Ticket& ticket, const PlacedLease& placed) {
  BoardLease lease = lease_from(core, placed);
  lease.arrived = std::max(ticket.request.arrived, Time());
  lease.token = ticket.request.token;
  if (ticket.state != Ticket::State::is_confirming) {
    lease.course = Course::is_claim;
    return lease;
  }
  // This broker may be stopped just before it sends the grant, and send it when it is continued.
  if (ticket.owner.pid != 0) lease.processes.push_back(ticket.owner);
  lease.lasts_until = ticket.request.holder == Holder::manual ? after(placed.started, ticket.request.ttl)
                                                              : placed.started + kTimeToStart;
  return lease;
}

// What an entry has no room for still has to count, so it becomes one lease for each device.
void fold_surplus(const Core& core, std::vector<BoardLease>& leases) {
  if (leases.size() <= kMaxEntryLeases) return;
  std::map<std::string, Bytes> surplus;
  for (const BoardLease& lease : std::span(leases).subspan(kMaxEntryLeases)) {
    for (const BoardHold& hold : lease.holds) surplus[hold.device] += std::max(hold.bytes, hold.grown);
    if (lease.ram.bytes > 0) surplus[lease.ram.device] += lease.ram.bytes;
  }
  leases.resize(kMaxEntryLeases);
  for (const auto& [device, sum] : surplus) {
    const BoardHold hold{device, std::min(sum, kMaxBytes)};
    const bool is_ram = device == core.devices[kRamSlot].info.id;
    leases.push_back({.id = kElsewhere + leases.size(),
                      .terms = {.uid = core.self.uid, .size = Size::of_bytes(hold.bytes), .untracked = true},
                      .holds = is_ram ? std::vector<BoardHold>() : std::vector{hold},
                      .ram = is_ram ? hold : BoardHold(),
                      .processes = {core.self.process}});
  }
}

// The waiters are in the order of service, which differs from that of their arrivals where groups take turns.
void set_back_to_keep_order(std::vector<BoardWaiter>& waiters) {
  using std::chrono::milliseconds;
  std::map<std::pair<Party, int>, Time> latest;
  for (BoardWaiter& waiter : waiters) {
    Time& last = latest.try_emplace({waiter.terms.party(), waiter.priority}, waiter.arrived).first->second;
    if (waiter.arrived < last)
      waiter.set_back = std::min<Duration>(
          std::chrono::floor<milliseconds>(last - waiter.arrived) + milliseconds(1), kMaxDuration);
    last = waiter.arrived + waiter.set_back;
  }
}

void add_leading_waiters(const Core& core, BoardEntry& entry) {
  const Scheduler& scheduler = core.scheduler;
  size_t others = 0;
  for (const auto& [name, peer] : core.board.peers) others += peer.entry.waiters.size();
  for (const LeaseId id : scheduler.order_of_service(kMaxEntryWaiters + others)) {
    if (is_elsewhere(id) || scheduler.lease(id) != nullptr || entry.waiters.size() == kMaxEntryWaiters)
      continue;
    const Ticket& ticket = core.room.tickets.at(id);
    const Request& request = scheduler.request(id);
    // Nobody should hold back for a request that will not wait, or that memory would not help.
    if (!ticket.admitted || request.grows != 0 || (core.gate.closed && !request.ignores_gate) ||
        (scheduler.quota_book().is_active() && scheduler.explain(id, core.now).reason == WaitReason::quota))
      continue;
    // Other brokers lack the measurements that it waits for, and would keep memory for it in vain.
    if (request.terms.pace.is_paced && scheduler.explain(id, core.now).reason == WaitReason::measuring)
      continue;
    const Appetite expected = scheduler.appetites().expected_of(request.terms.uid, request.terms.pace);
    const auto protection = std::ranges::find(scheduler.protections(), id, &Protection::request);
    const bool is_protected = protection != scheduler.protections().end();
    BoardWaiter waiter{
        id,
        terms_to_publish(request.terms,
                         appetite_to_publish({expected.load_percent, expected.cpu_percent, expected.ram})),
        request.priority,
        request.device_count,
        {},
        is_protected,
        request.ram,
        std::max(request.arrived, Time())};
    for (DeviceSlot slot = 0; slot < core.devices.size(); ++slot) {
      if ((is_protected ? protection->devices : scheduler.usable_by(id))[slot] && is_shared(core, slot) &&
          !scheduler.ledgers()[slot].health().drained)
        waiter.devices.push_back(core.devices[slot].info.id);
    }
    if (!waiter.devices.empty()) entry.waiters.push_back(std::move(waiter));
  }
  if (core.config.scheduler.max_overtakes != 0) set_back_to_keep_order(entry.waiters);
  if (!entry.waiters.empty()) entry.waiting_count = core.room.admitted;
}

void add_leases(const Core& core, BoardEntry& entry) {
  const auto is_worth_telling = [&](const PlacedLease& placed) {
    return placed.ram > 0 ||
           std::ranges::any_of(placed.holds, [&](const Hold& hold) { return is_shared(core, hold.device); });
  };
  for (const auto& [id, holding] : core.leases.all()) {
    if (holding.record.parent == 0 && is_worth_telling(*core.scheduler.lease(id)))
      entry.leases.push_back(entry_for(core, holding));
  }
  std::set<LeaseId> promised = core.room.offered;
  promised.insert(core.scheduler.claims().begin(), core.scheduler.claims().end());
  for (const LeaseId id : promised) {
    const PlacedLease* placed = core.scheduler.lease(id);
    if (placed != nullptr && is_worth_telling(*placed))
      entry.leases.push_back(entry_for(core, core.room.tickets.at(id), *placed));
  }
  fold_surplus(core, entry.leases);
}

BoardEntry current_entry(const Core& core) {
  BoardEntry entry{kBoardFormat, core.self.boot, core.self.pid_namespace, core.self.process,
                   core.board.published.written};
  add_leases(core, entry);
  // Alone on the host, this broker has nobody to take turns with.
  if (!core.board.peers.empty()) add_leading_waiters(core, entry);
  for (const auto& [name, peer] : core.board.peers) {
    for (const auto& [theirs, shadow] : peer.shadows) {
      if (shadow.ask && entry.asks.size() < kMaxEntryLeases) entry.asks.push_back(*shadow.ask);
    }
  }
  for (const BookingRecord& booking : core.bookings.records) {
    BoardBooking shown{booking.id, booking.uid, {}, booking.exclusive, booking.starts_ms, booking.ends_ms};
    for (const GrantedDevice& device : booking.devices) {
      if (device.kind != DeviceKind::pool || core.board.devices.contains(device.id))
        shown.holds.push_back({device.id, device.bytes});
    }
    if (!is_elsewhere(booking.id) && !shown.holds.empty()) entry.bookings.push_back(std::move(shown));
  }
  return entry;
}

// Whether its leases and bookings match the last entry, apart from details such as pids. Those can wait.
bool only_names_other_processes(const BoardEntry& entry, const BoardEntry& last) {
  const auto is_same = [](const BoardLease& one, const BoardLease& other) {
    return one.id == other.id && one.holds == other.holds && one.ram == other.ram &&
           one.terms == other.terms && one.course == other.course;
  };
  return entry.bookings == last.bookings && std::ranges::equal(entry.leases, last.leases, is_same);
}

bool has_room_beside_others(Core& core, LeaseId id, std::uint64_t takings_then) {
  const Holding* holding = core.leases.find(id);
  while (holding != nullptr && holding->record.parent != 0)
    holding = core.leases.find(id = holding->record.parent);
  const PlacedLease* placed = core.scheduler.lease(id);
  // A request inside a lease takes nothing from the host.
  if (placed == nullptr) return true;
  const auto has_room_on = [&](DeviceSlot slot) {
    if (!is_shared(core, slot)) return true;
    if (!core.board.missed.empty()) return false;
    const Ledger& ledger = core.scheduler.ledgers()[slot];
    const Ledger::Account& account = *ledger.account(id);
    // Unlike a lease, growth is not bound by capacity_fraction and desktop_allowance.
    return core.board.last_taking[slot] <= takings_then ||
           (account.grown > account.reserved
                ? account.grown <= core.scheduler.growth_rules().most_for(id, slot, core.now)
                : !ledger.is_overbooked());
  };
  return (placed->ram == 0 || has_room_on(kRamSlot)) &&
         std::ranges::all_of(placed->holds, has_room_on, &Hold::device);
}

}  // namespace

SharedDevices shared_devices(const Core& core) {
  SharedDevices shared;
  for (DeviceSlot slot = 0; slot < core.devices.size(); ++slot) {
    // With ram_capacity, the ledger is a budget of this broker's own and not the host's memory.
    const bool counts =
        slot == kRamSlot ? !core.config.ram_capacity : core.devices[slot].present && is_shared(core, slot);
    if (counts) shared[core.devices[slot].info.id] = slot;
  }
  return shared;
}

void prepare_entry(Core& core) {
  Board& board = core.board;
  // While this broker recovers its leases its entry would be incomplete, so that of the last broker stays.
  if (core.recovery.next_check != kNever ||
      (!core.readings.is_ready && !core.leases.all().empty() && board.after_exchange.empty()))
    return;
  BoardEntry entry = current_entry(core);
  const bool has_work = !entry.leases.empty() || !entry.waiters.empty();
  const bool is_due = has_work && core.now >= board.published.written + kHeartbeat;
  const bool can_wait = board.peers.empty() && board.published.format != 0 &&
                        only_names_other_processes(entry, board.published);
  if (!is_due && (entry == board.published || can_wait)) return;
  entry.written = core.now;
  core.out.has_new_entry = true;
  board.published = std::move(entry);
}

void confirm_after_exchange(Core& core, LeaseId id, std::uint64_t takings_then,
                            std::function<void(bool has_room)> confirm) {
  core.board.after_exchange.emplace_back([&core, id, takings_then, confirm = std::move(confirm)] {
    Board& board = core.board;
    const bool has_room = has_room_beside_others(core, id, takings_then);
    board.collisions = has_room ? 0 : board.collisions + 1;
    if (!has_room) {
      // The other may have backed out too. The clock's last digits are as good as a random number here.
      const Duration most =
          std::chrono::milliseconds(1) * (1U << std::min(board.collisions, kMaxCollisionDoublings));
      board.backs_off_until = core.now + core.now.time_since_epoch() % most;
      core.has_news = true;
    }
    confirm(has_room);
  });
}

void on_exchange_done(Core& core) {
  for (const auto& confirm : std::exchange(core.board.after_exchange, {})) confirm();
}

}  // namespace berth
