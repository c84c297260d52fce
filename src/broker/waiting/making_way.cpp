#include "broker/waiting/making_way.hpp"

#include "broker/board/shadows.hpp"
#include "broker/core.hpp"
#include "broker/guards/idle_watch.hpp"
#include "broker/leases/ending.hpp"
#include "broker/waiting/grants.hpp"

namespace berth {
namespace {

// A waiter names the foreign servers that it has commands for as soon as it has been told to wait.
constexpr Duration kTimeToNameServers = std::chrono::milliseconds(50);

std::optional<WayOffer> offer_of(const Core& core, const Holding& holding) {
  if (holding.record.terms.is_server) return offer_of_server(core, holding);
  if (can_unload(core, holding)) return WayOffer{Way::unload};
  if (may_end_for_idleness(core, holding)) return WayOffer{Way::end_idle, core.config.kill_grace};
  return std::nullopt;
}

// The offers are as old as the last reading, so a plan is checked once more before anyone is disturbed.
bool is_still_good(Core& core, Ticket& waiter, std::span<const Giver> givers) {
  if (core.host.is_stopped(waiter.owner)) {
    pause_waiter(core, waiter);
    return false;
  }
  if (std::ranges::count(givers, Way::unload, &Giver::way) > 0 && !knows_who_is_busy(core)) {
    core.leases.scheduler_for(waiter.request.parent).set_may_claim(waiter.request.id, false);
    core.hesitations.until[waiter.request.id] = core.now;
    core.hesitations.await_loads = true;
    return false;
  }
  return std::ranges::all_of(givers, [&](const Giver& giver) {
    const Holding* holding = core.leases.find(giver.id);
    return holding == nullptr || giver.way == Way::preempt || offer_of(core, *holding);
  });
}

void tell_to_make_way(Core& core, const Giver& giver, LeaseId claim, const std::string& for_whom) {
  if (is_elsewhere(giver.id)) return ask_elsewhere(core, giver, claim);
  if (giver.way == Way::unload) return ask_to_unload(core, giver.id, claim);
  // One that has only been offered its memory, or has a claim, goes back to waiting.
  if (Ticket* ticket = core.room.find(giver.id))
    return leave_scheduler(core, *ticket, Ticket::State::unmatched);
  Holding* holding = core.leases.find(giver.id);
  if (holding == nullptr) return;
  const PlacedLease* wanted = core.leases.scheduler_for(holding->record.parent).lease(claim);
  const bool is_for_server = wanted != nullptr && wanted->terms.is_server;
  if (giver.way == Way::preempt)
    preempt(core, *holding, is_for_server ? Cause::preempted_for_server : Cause::preempted,
            "for " + for_whom);
  if (stops_server(giver.way)) ask_server_to_leave(core, *holding, giver.way, claim, for_whom);
  if (giver.way == Way::end_idle) end_for_idleness(core, *holding, for_whom);
}

}  // namespace

void update_offer(Core& core, const Holding& holding) {
  const LeaseRecord& record = holding.record;
  if (record.parent == 0 || record.terms.is_server)
    core.leases.scheduler_for(record.parent).set_offer(record.id, offer_of(core, holding));
}

void update_offers(Core& core) {
  for (const auto& [id, holding] : core.leases.all()) update_offer(core, holding);
  core.scheduler.set_foreign_offers(foreign_offers(core));
}

void let_others_make_way_for(Core& core, const Ticket& ticket) {
  Time until = core.now;
  for (DeviceSlot slot = 0; slot < core.devices.size(); ++slot) {
    const auto may_be_server = [](const ForeignHolder& holder) { return holder.name && !holder.graphics; };
    if (std::ranges::any_of(core.devices[slot].foreign, may_be_server)) until = core.now + kTimeToNameServers;
  }
  core.hesitations.until[ticket.request.id] = until;
}

void end_hesitations(Core& core) {
  Hesitations& hesitations = core.hesitations;
  if (hesitations.await_loads && !knows_who_is_busy(core)) return;
  hesitations.await_loads = false;
  std::erase_if(hesitations.until, [&](const auto& entry) {
    const Ticket& ticket = core.room.tickets.at(entry.first);
    if (core.now < entry.second && ticket.can_free.empty()) return false;
    if (ticket.state == Ticket::State::queued)
      core.leases.scheduler_for(ticket.request.parent).set_may_claim(entry.first, true);
    return true;
  });
}

Time deadline_of_hesitations(const Core& core) {
  Time deadline = kNever;
  if (core.hesitations.await_loads) return deadline;
  for (const auto& [id, until] : core.hesitations.until) {
    if (core.leases.scheduler_for(core.room.tickets.at(id).request.parent).can_make_way())
      deadline = std::min(deadline, until);
  }
  return deadline;
}

void make_way(Core& core, LeaseId parent, std::span<const MakingWay> planned) {
  std::map<LeaseId, std::vector<Giver>> plans;
  for (const auto& [giver, for_whom] : planned) plans[for_whom].push_back(giver);
  for (const auto& [for_whom, givers] : plans) {
    const BookingRecord* booking = core.bookings.find(for_whom);
    Ticket* waiter = core.room.find(for_whom);
    if (waiter != nullptr && !is_still_good(core, *waiter, givers)) {
      // The scheduler then drops the waiter's claim by itself.
      for (const Giver& giver : givers) core.leases.scheduler_for(parent).set_course(giver.id, Course::runs);
      update_offers(core);
      core.has_news = true;
      continue;
    }
    const std::string name = booking == nullptr       ? name_of(core, for_whom)
                             : is_elsewhere(for_whom) ? booking->name
                                                      : "the booking " + booking->name;
    for (const Giver& giver : givers)
      tell_to_make_way(core, giver, for_whom, formatted("{} ({})", name, format_lease_id(for_whom)));
  }
}

void make_way_for_elsewhere(Core& core, const Giver& giver, LeaseId claim) {
  if (giver.way == Way::unload && !knows_who_is_busy(core)) return;
  const Holding* holding = core.leases.find(giver.id);
  if (giver.way != Way::preempt && (holding == nullptr || !offer_of(core, *holding))) return;
  tell_to_make_way(core, giver, claim, formatted("{} ({})", name_of(core, claim), format_lease_id(claim)));
}

void make_way_for_desktop(Core& core) {
  const bool is_wanted = desktop_wants_gpu(core);
  const std::optional<Bytes> lacking = is_wanted ? 1 : gate_lacks_memory(core);
  if (!lacking) return core.unloadings.asked_for_gate.clear();
  const auto device = find_gate_device(core);
  for (auto& [id, holding] : core.leases.all()) {
    const bool is_there = !device || std::ranges::count(holding.uses, *device, &Holding::Use::device) > 0;
    if (!is_wanted || !is_there) continue;
    const LeaseRecord& record = holding.record;
    if (record.extras.makes_way_for_desktop && record.terms.is_server) {
      ask_server_to_leave(core, holding, Way::stop_busy, 0, "the desktop");
    } else if (record.extras.makes_way_for_desktop) {
      preempt(core, holding, Cause::preempted, "for the desktop");
    }
    if (device && can_unload(core, holding)) ask_to_unload_for_gate(core, id, 0);
  }
  // The gate does not count the memory of berth's own servers, but it does that of foreign ones.
  if (device) unload_foreign_servers_for_gate(core, *device, *lacking);
}

}  // namespace berth
