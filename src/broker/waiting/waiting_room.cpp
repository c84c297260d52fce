#include "broker/waiting/waiting_room.hpp"

#include "base/text.hpp"
#include "broker/core.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

using State = Ticket::State;
// Requests that have not had their first answer, beyond the queue's limit: they may never need to queue.
constexpr size_t kMaxUnanswered = 16'384;
constexpr size_t kMaxLeasesPerUser = 16'384;

Result<> enqueue(Core& core, Ticket& ticket) {
  const Acquire& asked = ticket.request;
  core.matcher.fit_to_devices(ticket);
  auto request = core.matcher.request_for(ticket);
  if (!request) return fail(std::move(request.error()));
  request->may_claim = ticket.admitted && !core.hesitations.until.contains(asked.id);
  request->frees_foreign = !ticket.can_free.empty();
  request->head_start = core.head_starts.begin(ticket);
  auto submitted = core.leases.scheduler_for(asked.parent).submit(std::move(*request));
  if (submitted) ticket.state = Ticket::State::queued;
  if (!submitted && asked.parent != 0) {
    submitted.error().message +=
        formatted(" (this runs inside {}, and can only divide it)", format_lease_id(asked.parent));
  }
  return submitted;
}

Ticket dismiss(Core& core, LeaseId id) {
  leave_scheduler(core, core.room.tickets.at(id), State::paused);
  return take_ticket(core, id);
}

}  // namespace

Result<> add_waiter(Core& core, Ticket ticket) {
  if (core.room.unanswered.size() >= kMaxUnanswered ||
      core.leases.count_for(ticket.request.terms.uid) >= kMaxLeasesPerUser) {
    return fail(ErrorCode::queue_full, "there are too many requests and leases at once; try again later");
  }
  const LeaseId id = ticket.request.id;
  // A lease is known to have requests inside it by its being divided.
  [[maybe_unused]] const Scheduler& scheduler = core.leases.scheduler_for(ticket.request.parent);
  ticket.awake_until = ticket.asked + kStaysAwake;
  core.room.by_client.emplace(ticket.client, ticket.request.token, id);
  const Acquire& asked = ticket.request;
  core.head_starts.add(ticket);
  if (asked.profile) core.room.profiled.insert(id);
  if (asked.profile) ticket.phases.emplace();
  if (asked.takes_leftovers) core.room.taking_leftovers.insert(id);
  if (Holding* growing = core.leases.find(asked.resizes)) growing->growth = id;
  if (asked.extras.job != 0) ++core.room.by_queue[ticket.queue()];
  core.room.unmatched.insert(id);
  core.room.unanswered.insert(id);
  core.room.tickets.emplace(id, std::move(ticket));
  return {};
}

void match_devices(Core& core) {
  while (!core.room.unmatched.empty()) {
    const LeaseId id = core.room.unmatched.extract(core.room.unmatched.begin()).value();
    if (auto queued = enqueue(core, core.room.tickets.at(id)); !queued)
      refuse_waiter(core, id, std::move(queued.error()));
  }
}

void match_devices_again(Core& core) {
  for (auto& [id, ticket] : core.room.tickets) {
    if (ticket.state == Ticket::State::queued) leave_scheduler(core, ticket, Ticket::State::unmatched);
  }
}

void set_priority(Core& core, Ticket& ticket, int priority) {
  ticket.request.priority = priority;
  if (ticket.state == State::queued)
    core.leases.scheduler_for(ticket.request.parent).set_priority(ticket.request.id, priority);
}

void leave_scheduler(Core& core, Ticket& ticket, State next) {
  const LeaseId id = ticket.request.id;
  Scheduler& scheduler = core.leases.scheduler_for(ticket.request.parent);
  if (scheduler.is_waiting(id)) scheduler.withdraw(id);
  if (core.room.offered.erase(id) > 0) scheduler.revoke(id);
  core.room.unmatched.erase(id);
  core.room.paused.erase(id);
  (next == State::unmatched ? core.room.unmatched : core.room.paused).insert(id);
  ticket.state = next;
  core.has_news = true;
}

Ticket take_ticket(Core& core, LeaseId id) {
  Ticket ticket = std::move(core.room.tickets.extract(id).mapped());
  core.room.by_client.erase({ticket.client, ticket.request.token, id});
  core.room.by_deadline.erase({ticket.deadline, id});
  core.head_starts.remove(ticket);
  if (ticket.request.extras.job != 0 && --core.room.by_queue[ticket.queue()] == 0)
    core.room.by_queue.erase(ticket.queue());
  core.room.profiled.erase(id);
  core.hesitations.until.erase(id);
  core.unloadings.able_waiters.erase(id);
  core.room.taking_leftovers.erase(id);
  if (Holding* growing = core.leases.find(ticket.request.resizes)) growing->growth = 0;
  core.room.unanswered.erase(id);
  core.room.offered.erase(id);
  core.room.paused.erase(id);
  if (ticket.admitted) {
    --core.room.admitted;
    --core.room.admitted_by_user[ticket.request.terms.uid];
  }
  return ticket;
}

void refuse_waiter(Core& core, LeaseId id, Error error) {
  const Ticket ticket = dismiss(core, id);
  refuse_request(core, ticket.client, ticket.request.token, std::move(error));
}

void refuse_request(Core& core, ClientId client, Token token, Error error) {
  core.counters.note_refusal(error.code);
  core.out.send(client, Refused{token, std::move(error)});
}

void withdraw_waiter(Core& core, ClientId client, Token token) {
  const auto entry = core.room.by_client.lower_bound({client, token, 0});
  if (entry == core.room.by_client.end()) return;
  if (const auto [its_client, its_token, id] = *entry; its_client == client && its_token == token)
    dismiss(core, id);
}

void dismiss_waiters_of(Core& core, ClientId client) {
  for (;;) {
    const auto waiting = core.room.by_client.lower_bound({client, 0, 0});
    if (waiting == core.room.by_client.end() || std::get<0>(*waiting) != client) return;
    dismiss(core, std::get<2>(*waiting));
  }
}

void refuse_waiters_on(Core& core, const Holding& lease) {
  if (lease.growth != 0)
    refuse_waiter(core, lease.growth,
                  {ErrorCode::closed, format_lease_id(lease.record.id) + " ended while it waited to grow"});
  if (!lease.division) return;
  std::vector<LeaseId> inside;
  for (const auto& [id, ticket] : core.room.tickets) {
    if (ticket.request.parent == lease.record.id) inside.push_back(id);
  }
  for (const LeaseId id : inside) {
    refuse_waiter(core, id,
                  {ErrorCode::closed,
                   formatted("{}, which this would have divided, has ended; run it again without BERTH_LEASE",
                             format_lease_id(lease.record.id))});
  }
}

void refit_to_leftovers(Core& core) {
  for (const LeaseId id : core.room.taking_leftovers) {
    Ticket& ticket = core.room.tickets.at(id);
    if (ticket.state == State::queued && core.matcher.have_leftovers_changed(ticket.request))
      leave_scheduler(core, ticket, State::unmatched);
  }
}

}  // namespace berth
