#include "broker/waiting/grants.hpp"

#include "broker/board/own_entry.hpp"
#include "broker/board/shadows.hpp"
#include "broker/core.hpp"
#include "broker/guards/blame.hpp"
#include "broker/waiting/unloaded_servers.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

using State = Ticket::State;
constexpr Duration kOfferLasts = 1s;
// A waiter that has not accepted by now is checked for being stopped, so that it need not cost the full
// second.
constexpr Duration kOfferCheck = 20ms;

// Sends an Offer, unless one is on its way.
void send_offer(Core& core, Ticket& ticket) {
  if (!std::exchange(ticket.called, true)) core.out.send(ticket.client, Offer{ticket.request.id});
}

bool has_whole_gpus(Core& core, const LeaseRecord& record) {
  const Holding* whole = core.leases.find(record.parent);
  return record.terms.exclusive && record.terms.size == Size() &&
         (whole == nullptr || has_whole_gpus(core, whole->record));
}

void grant(Core& core, LeaseId id) {
  Ticket ticket = take_ticket(core, id);
  Acquire& asked = ticket.request;
  const PlacedLease& placed = *core.leases.scheduler_for(asked.parent).lease(id);
  // Only now is it known how many bytes a share of a GPU comes to.
  if (const auto [least, most] = std::ranges::minmax(placed.holds, {}, &Hold::bytes);
      asked.extras.max_bytes != 0 && most.bytes > asked.extras.max_bytes) {
    core.leases.scheduler_for(asked.parent)
        .resize(id, Size::of_bytes(std::min(least.bytes, asked.extras.max_bytes)), core.now);
    core.has_news = true;
  }
  LeaseRecord record{id,           asked.token, asked.holder, std::move(asked.name),
                     placed.terms, {},          asked.parent, core.now};
  for (const Hold& hold : placed.holds) record.devices.push_back(core.devices.describe(hold));
  if (asked.holder == Holder::manual) record.ttl = asked.ttl;
  record.renewed = core.now;
  record.owner = ticket.owner;
  record.extras = std::move(asked.extras);
  record.extras.needs_guard = record.holder == Holder::job && record.extras.cap == CapWish::by_config &&
                              record.can_be_capped() && !has_whole_gpus(core, record);
  record.extras.fits_itself &= record.extras.cap == CapWish::on && record.can_be_capped();
  if (record.extras.fits_itself && record.extras.max_bytes == 0)
    record.extras.max_bytes = std::ranges::min(record.devices, {}, &GrantedDevice::total_bytes).total_bytes;
  // Starting alone keeps whole devices from others, which beyond the user's quota is allowed only briefly.
  if (placed.terms.starts_alone &&
      core.leases.scheduler_for(asked.parent).quota_book().is_exceeded_by(placed.terms.uid))
    record.extras.ready_timeout = std::min<Duration>(record.extras.ready_timeout, 1min);
  record.ram_bytes = placed.ram;
  record.priority = asked.priority;
  record.waited =
      std::min(ticket.waited(core.now) - std::min(asked.held_back.value_or(Duration()), ticket.waited_before),
               kMaxDuration);
  core.counters.note_grant(record.waited);
  Holding& holding = core.leases.add(std::move(record), ticket.client, core.now);
  holding.is_unused = holding.record.holder == Holder::job;
  if (holding.record.holder == Holder::job) note_foreign_at_start(holding, core.devices);
  core.pending_grants.push_back({id, ticket.client, asked.token, ticket.phases});
}

void grant_if_confirmed(Core& core, Ticket& ticket) {
  const LeaseId id = ticket.request.id;
  ticket.state = State::is_confirming;
  core.room.offered.insert(id);
  confirm_after_exchange(core, id, ticket.takings_then, [&core, id](bool has_room) {
    Ticket* waiter = core.room.find(id);
    if (waiter == nullptr || waiter->state != State::is_confirming) return;
    if (has_room) return grant(core, id);
    leave_scheduler(core, *waiter, State::unmatched);
  });
}

void grow_if_confirmed(Core& core, Ticket& ticket) {
  const LeaseId id = ticket.request.id;
  const LeaseId grown = ticket.request.resizes;
  ticket.state = State::is_confirming;
  confirm_after_exchange(core, grown, core.board.takings, [&core, id, grown](bool has_room) {
    Holding& holding = *core.leases.find(grown);
    if (!has_room) {
      core.leases.scheduler_for(holding.record.parent).resize(grown, holding.record.terms.size, core.now);
      return leave_scheduler(core, core.room.tickets.at(id), State::unmatched);
    }
    const Ticket asked = take_ticket(core, id);
    holding.before_growth = {asked.request.token, holding.record.terms.size};
    core.leases.note_resize(holding);
    note_grown(core, grown);
    core.pending_grants.push_back({grown, asked.client, asked.request.token, asked.phases, true});
  });
}

}  // namespace

void take_back_offers(Core& core) {
  while (!core.room.offered.empty())
    leave_scheduler(core, core.room.tickets.at(*core.room.offered.begin()), State::unmatched);
}

void accept_offer(Core& core, Ticket& ticket) {
  // Even a grant that is about to be confirmed may be taken back, and then needs a new offer.
  ticket.called = false;
  if (ticket.state == State::offered && core.now < ticket.offer_lapses)
    return grant_if_confirmed(core, ticket);
  if (ticket.state == State::is_confirming) return;
  ticket.awake_until = core.now + kStaysAwake;
  if (ticket.state != State::paused && ticket.state != State::offered) return;
  ticket.asked = core.now;
  leave_scheduler(core, ticket, State::unmatched);
  core.room.unanswered.insert(ticket.request.id);
}

void pause_waiter(Core& core, Ticket& ticket) {
  leave_scheduler(core, ticket, State::paused);
  // Its Accept will say when it is back.
  send_offer(core, ticket);
}

void pause_stopped_protectors(Core& core) {
  for (const LeaseId id : core.scheduler.protectors(core.now)) {
    if (is_elsewhere(id)) continue;
    if (Ticket& ticket = core.room.tickets.at(id); core.host.is_stopped(ticket.owner))
      pause_waiter(core, ticket);
  }
}

void lapse_offers(Core& core) {
  std::vector<LeaseId> lapsed;
  for (const LeaseId id : core.room.offered) {
    const Ticket& ticket = core.room.tickets.at(id);
    if (ticket.state != State::offered) continue;
    const bool is_slow = core.now >= ticket.offer_lapses - kOfferLasts + kOfferCheck;
    if (core.now >= ticket.offer_lapses || (is_slow && core.host.is_stopped(ticket.owner)))
      lapsed.push_back(id);
  }
  for (const LeaseId id : lapsed) leave_scheduler(core, core.room.tickets.at(id), State::paused);
}

void run_scheduler(Core& core, LeaseId parent) {
  Decisions decisions;
  core.leases.scheduler_for(parent).schedule(core.now, decisions);
  for (const LeaseId id : decisions.grown) grow_if_confirmed(core, core.room.tickets.at(id));
  for (auto& [id, error] : decisions.refused) {
    if (is_elsewhere(id)) {
      on_refusal_elsewhere(core, id);
    } else if (Ticket& ticket = core.room.tickets.at(id); core.matcher.cut_to_quota(ticket)) {
      // It was queued before the devices' sizes were known.
      leave_scheduler(core, ticket, State::unmatched);
    } else {
      refuse_waiter(core, id, std::move(error));
    }
  }
  // The offer's round trip then overlaps the reading instead of following it.
  for (const LeaseId id : decisions.imminent) {
    if (is_elsewhere(id)) continue;
    if (Ticket& ticket = core.room.tickets.at(id);
        ticket.admitted && core.now > ticket.awake_until && ticket.request.resizes == 0)
      send_offer(core, ticket);
  }
  for (const LeaseId id : decisions.granted) {
    if (is_elsewhere(id)) {
      on_turn_elsewhere(core, id);
      continue;
    }
    Ticket& ticket = core.room.tickets.at(id);
    ticket.takings_then = core.board.takings;
    // One that has never been told to wait is spared the round trip.
    if (core.now <= ticket.awake_until || (!ticket.admitted && !core.host.is_stopped(ticket.owner))) {
      grant_if_confirmed(core, ticket);
      continue;
    }
    ticket.state = State::offered;
    ticket.offer_lapses = core.now + kOfferLasts;
    core.room.offered.insert(id);
    send_offer(core, ticket);
  }
  make_way(core, parent, decisions.making_way);
}

Time deadline_of_offers(const Core& core) {
  Time deadline = kNever;
  for (const LeaseId id : core.room.offered) {
    const Time lapses = core.room.tickets.at(id).offer_lapses;
    const Time check = lapses - kOfferLasts + kOfferCheck;
    deadline = std::min(deadline, check > core.now ? check : lapses);
  }
  return deadline;
}

}  // namespace berth
