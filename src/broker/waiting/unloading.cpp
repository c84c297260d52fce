#include "broker/waiting/unloading.hpp"

#include "base/text.hpp"
#include "broker/core.hpp"
#include "broker/events.hpp"
#include "broker/waiting/unloaded_servers.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;
using Step = Unloading::Step;

// For the answer's way back, past the command's own time-out.
constexpr Duration kAnswerAllowance = 5s;
constexpr Duration kTimeToFall = 1s;
// The pause before a server is asked again for the same waiter. It doubles up to about five minutes.
constexpr Duration kFirstRetry = 5s;
constexpr unsigned kMaxDoublings = 6;
// A reading of the loads that is older than this does not show that a server is idle now.
constexpr Duration kRecentLoads = 1s;
// A server may have loaded its model again by then.
constexpr Duration kAskAgainForGate = 10min;
// The kernel cuts a process's name to this.
constexpr size_t kProcessNameLength = 15;

// Another broker's waiter comes and goes with its claim, so it is taken to wait for as long as any does.
bool still_waits(const Core& core, LeaseId waiter) {
  if (!is_elsewhere(waiter)) return core.room.tickets.contains(waiter);
  return core.scheduler.lease(waiter) != nullptr ||
         std::ranges::any_of(core.board.peers, [](const auto& peer) {
           return !peer.second.is_silent && !peer.second.entry.waiters.empty();
         });
}

// Null if it may be asked now.
const Unloading* last_asking(const Core& core, LeaseId server) {
  const auto found = core.unloadings.by_server.find(server);
  if (found == core.unloadings.by_server.end()) return nullptr;
  const Unloading& last = found->second;
  const bool has_rested = core.now >= last.step_ends || !still_waits(core, last.waiter);
  return last.step == Step::rests && has_rested ? nullptr : &last;
}

// Empty for a service.
std::string foreign_process(const Core& core, LeaseId server) {
  for (const auto& [key, id] : core.unloadings.foreign_ids) {
    if (id == server) return key.second;
  }
  return "";
}

void rest(Core& core, LeaseId server, Unloading& unloading) {
  unloading.step = Step::rests;
  // The command may have failed only for a moment, or the server may load again before the waiter starts.
  unloading.step_ends = core.now + kFirstRetry * (1U << std::min(unloading.demands - 1, kMaxDoublings));
  if (const PlacedLease* lease = core.scheduler.lease(server);
      lease != nullptr && lease->course == Course::unloads)
    core.scheduler.set_course(server, Course::runs);
  update_offers(core);
  core.has_news = true;
}

void conclude(Core& core, LeaseId server, Unloading& unloading, const std::optional<std::string>& failure) {
  Holding* holding = core.leases.find(server);
  if (failure) {
    rest(core, server, unloading);
  } else {
    unloading.step = Step::lets_go;
    unloading.step_ends = core.now + kTimeToFall;
    core.unloadings.last_unloaded = core.now;
    if (holding != nullptr) note_unloaded(core, *holding);
  }
  Ticket* ticket = core.room.find(unloading.waiter);
  // A foreign server's memory can fall, and its waiter start, before the command has ended.
  if (ticket == nullptr && holding == nullptr) return;
  const std::string outcome = formatted("the on-demand command of {} {}", unloading.name,
                                        printable(failure.value_or("has run"), 200));
  publish(core, {.kind = EventKind::on_demand,
                 .message = formatted(
                     "for {}, {}", unloading.waiter == 0 ? "the desktop" : format_lease_id(unloading.waiter),
                     outcome),
                 .lease = holding == nullptr ? 0 : server});
  if (ticket == nullptr) return;
  ticket->on_demand = {failure ? WaitReason::on_demand_failed : WaitReason::on_demand, outcome};
  core.out.send(ticket->client, Notice{unloading.waiter, outcome});
}

// A client runs one command at a time.
auto find_command_of(Core& core, ClientId client) {
  return std::ranges::find_if(core.unloadings.by_server, [&](const auto& entry) {
    return entry.second.client == client && entry.second.step == Step::runs_command;
  });
}

void send_demand(Core& core, LeaseId server, Unloading& unloading) {
  if (find_command_of(core, unloading.client) != core.unloadings.by_server.end()) return;
  const std::string process = foreign_process(core, server);
  unloading.step = Step::runs_command;
  unloading.step_ends = core.now + core.config.on_demand_timeout + kAnswerAllowance;
  core.out.send(unloading.client,
                Demand{process.empty() ? server : unloading.waiter, process, core.config.on_demand_timeout});
}

// Empty if one of its processes there is busy.
std::optional<Bytes> held_by_foreign_server(const Core& core, const Device& device,
                                            const std::string& process) {
  Bytes bytes = 0;
  for (const ForeignHolder& holder : device.foreign) {
    if (!holder.name.value_or("").starts_with(process.substr(0, kProcessNameLength))) continue;
    bytes += holder.bytes.value_or(0);
    const auto busy = device.busy_until.find(holder.pid);
    if (busy != device.busy_until.end() && core.now < busy->second) return std::nullopt;
  }
  return bytes;
}

}  // namespace

bool can_unload(const Core& core, const Holding& holding) {
  const LeaseRecord& record = holding.record;
  // One that starts alone is still loading, and has no idle model to unload.
  return record.extras.has_on_demand_command && holding.client != 0 && !record.ending && record.parent == 0 &&
         record.keeper.pid != 0 && holding.parts == 0 && holding.growth == 0 && !record.terms.starts_alone &&
         core.now >= holding.measured.busy_until && last_asking(core, record.id) == nullptr;
}

std::vector<ForeignOffer> foreign_offers(Core& core) {
  Unloadings& unloadings = core.unloadings;
  std::set<std::pair<Uid, std::string>> named;
  for (const LeaseId waiter : unloadings.able_waiters) {
    const Ticket& ticket = core.room.tickets.at(waiter);
    for (const std::string& process : ticket.can_free) named.emplace(ticket.request.terms.uid, process);
  }
  std::erase_if(unloadings.foreign_ids, [&](const auto& entry) { return !named.contains(entry.first); });
  std::vector<ForeignOffer> offers;
  for (const auto& key : named) {
    const auto [entry, is_new] = unloadings.foreign_ids.try_emplace(key);
    if (is_new) entry->second = ++unloadings.last_foreign_id;
    const Unloading* asked = last_asking(core, entry->second);
    if (asked != nullptr && asked->step == Step::rests) continue;
    for (DeviceSlot slot = 0; slot < core.devices.size(); ++slot) {
      if (const Bytes bytes = held_by_foreign_server(core, core.devices[slot], key.second).value_or(0);
          bytes > 0)
        offers.push_back(
            {entry->second, key.first, {slot, bytes}, asked == nullptr ? Course::runs : Course::unloads});
    }
  }
  return offers;
}

bool knows_who_is_busy(Core& core) {
  if (has_seen_loads_since(core, core.now - kRecentLoads)) return true;
  Readings& readings = core.readings;
  // Asking again while the last question is under way would keep the devices being read without a pause.
  if (readings.all_loads_asked < core.now - kRecentLoads)
    readings.all_loads_asked = readings.refresh_asked = core.now;
  return false;
}

void ask_to_unload(Core& core, LeaseId server, LeaseId waiter_id) {
  const Holding* service = core.leases.find(server);
  Unloading& unloading = core.unloadings.by_server[server];
  Ticket* waiter = core.room.find(waiter_id);
  unloading = {service != nullptr ? service->label() : "foreign " + foreign_process(core, server),
               waiter_id,
               service != nullptr  ? service->client
               : waiter != nullptr ? waiter->client
                                   : 0,
               Step::is_queued,
               kNever,
               unloading.waiter == waiter_id ? unloading.demands + 1 : 1};
  if (waiter != nullptr)
    waiter->on_demand = {WaitReason::on_demand,
                         formatted("the on-demand command of {} is running", unloading.name)};
  core.scheduler.set_course(server, Course::unloads);
  send_demand(core, server, unloading);
}

void ask_to_unload_for_gate(Core& core, LeaseId server, LeaseId waiter_id) {
  Time& last = core.unloadings.asked_for_gate.try_emplace(server, kLongAgo).first->second;
  if (core.now < last + kAskAgainForGate || !knows_who_is_busy(core)) return;
  last = core.now;
  ask_to_unload(core, server, waiter_id);
}

void unload_foreign_servers_for_gate(Core& core, DeviceSlot device, Bytes lacking) {
  std::vector<ForeignOffer> offers = foreign_offers(core);
  std::erase_if(offers, [&](const ForeignOffer& offer) {
    return offer.hold.device != device || offer.course != Course::runs;
  });
  for (const LeaseId id : core.unloadings.able_waiters) {
    Ticket& waiter = core.room.tickets.at(id);
    Bytes held = 0;
    for (const ForeignOffer& offer : offers)
      held += offer.uid == waiter.request.terms.uid ? offer.hold.bytes : 0;
    if (held < lacking || core.host.is_stopped(waiter.owner)) continue;
    for (const ForeignOffer& offer : offers) {
      if (offer.uid == waiter.request.terms.uid) ask_to_unload_for_gate(core, offer.id, id);
    }
    return;
  }
}

void on_freed(Core& core, ClientId client, const Freed& freed) {
  const auto running = find_command_of(core, client);
  if (running != core.unloadings.by_server.end())
    conclude(core, running->first, running->second, freed.failure);
}

void follow_unloadings(Core& core) {
  for (auto& [server, unloading] : core.unloadings.by_server) {
    const bool is_due = core.now >= unloading.step_ends;
    if (unloading.step == Step::is_queued) send_demand(core, server, unloading);
    if (unloading.step == Step::lets_go && is_due) {
      rest(core, server, unloading);
    } else if (unloading.step == Step::runs_command && (is_due || !core.clients.contains(unloading.client))) {
      conclude(core, server, unloading, "was not heard from");
    }
  }
  const auto is_forgotten = [&](const auto& entry) {
    return entry.second.step == Step::rests && !still_waits(core, entry.second.waiter);
  };
  if (std::erase_if(core.unloadings.by_server, is_forgotten) > 0) update_offers(core);
}

const Unloading* unloading_for(const Core& core, LeaseId waiter) {
  for (const auto& [server, unloading] : core.unloadings.by_server) {
    if (unloading.waiter == waiter && unloading.step != Step::rests) return &unloading;
  }
  return nullptr;
}

}  // namespace berth
