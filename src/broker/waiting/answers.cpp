#include "broker/waiting/answers.hpp"

#include "base/text.hpp"
#include "broker/core.hpp"
#include "broker/waiting/grants.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

using State = Ticket::State;

// A first answer waits this long for the readings that may well turn it into a grant.
constexpr Duration kAnswerPatience = kDriverTimeout + 500ms;
// One that will not wait for memory still waits for the driver, which can take seconds to start.
constexpr Duration kDriverStartPatience = 10s;
constexpr size_t kReasonsCheckedAtOnce = 256;

Duration patience_for(const Ticket& ticket) {
  return ticket.state == State::unmatched && ticket.request.timeout == 0s ? kDriverStartPatience
                                                                          : kAnswerPatience;
}

void tell_why(Core& core, Ticket& ticket) {
  Waiting waiting = describe_wait(core, ticket);
  if (ticket.request.extras.job != 0 && std::exchange(ticket.told_reason, waiting.reason) == waiting.reason)
    return;
  core.out.send(ticket.client, std::move(waiting));
}

Result<> admit(Core& core, Ticket& ticket) {
  if (ticket.admitted) return {};
  const Uid uid = ticket.request.terms.uid;
  // Others' requests must not keep out a user's first.
  if (core.room.admitted >= core.config.max_waiting && core.room.admitted_by_user[uid] > 0) {
    return fail(ErrorCode::queue_full,
                "{} requests are waiting already; try again later, or raise max_waiting", core.room.admitted);
  }
  if (uid != core.self.uid && core.room.admitted_by_user[uid] >= core.config.max_waiting_per_user) {
    return fail(
        ErrorCode::queue_full,
        "{} of your requests are waiting already; try again later, or have max_waiting_per_user raised",
        core.room.admitted_by_user[uid]);
  }
  ticket.admitted = true;
  ++core.room.admitted;
  ++core.room.admitted_by_user[uid];
  ticket.deadline = after(ticket.request.arrived, ticket.request.timeout.value_or(core.config.wait_timeout));
  if (ticket.deadline != kNever) core.room.by_deadline.emplace(ticket.deadline, ticket.request.id);
  return {};
}

void give_up(Core& core, const Ticket& ticket) {
  const Acquire& asked = ticket.request;
  const Waiting waiting = describe_wait(core, ticket);
  const std::string& why = waiting.detail;
  if (auto open = check_gate(core); !open && asked.timeout == 0s && waiting.reason == WaitReason::gate) {
    open.error().message += ", or pass --ignore-gate";
    return refuse_waiter(core, asked.id, std::move(open.error()));
  }
  std::string size = asked.terms.size == Size() ? "a whole GPU" : format_size(asked.terms.size);
  if (asked.ram_bytes > 0) size += formatted(" with {} of host memory", format_bytes(asked.ram_bytes));
  if (asked.timeout == 0s) {
    refuse_waiter(
        core, asked.id,
        {ErrorCode::busy, formatted("{} is not free now ({}); try again later, or wait for it", size, why)});
    return;
  }
  const Duration timeout = ticket.deadline - asked.arrived;
  const bool is_below_a_grace =
      !asked.terms.preemptible && std::ranges::any_of(core.leases.all(), [&](const auto& entry) {
        return entry.second.record.terms.preemptible && entry.second.record.terms.preempt_grace >= timeout;
      });
  refuse_waiter(core, asked.id,
                {ErrorCode::timed_out,
                 formatted("{} was not free after {} ({}); try again later, or with a longer timeout{}", size,
                           format_duration(timeout), why,
                           is_below_a_grace
                               ? ", since a job is preempted only for a request that can wait out its grace"
                               : "")});
}

// False if it is too soon to say.
bool give_first_answer(Core& core, Ticket& ticket, bool was_scheduled) {
  const Acquire& asked = ticket.request;
  const bool undecided =
      !was_scheduled || ticket.state == State::unmatched || ticket.state == State::offered ||
      ticket.state == State::is_confirming ||
      // A runner's many jobs are not looked at again on every turn.
      (ticket.state == State::queued && asked.extras.job == 0 &&
       core.leases.scheduler_for(asked.parent).explain(asked.id, core.now).reason == WaitReason::reading);
  if (undecided && core.now < ticket.asked + patience_for(ticket)) return false;
  if (asked.timeout == 0s) {
    give_up(core, ticket);
  } else if (auto admitted = admit(core, ticket); !admitted) {
    refuse_waiter(core, asked.id, std::move(admitted.error()));
  } else {
    ticket.awake_until = kLongAgo;
    let_others_make_way_for(core, ticket);
    tell_why(core, ticket);
  }
  return true;
}

}  // namespace

void report_new_reasons(Core& core) {
  auto next = core.room.tickets.upper_bound(core.room.last_reported);
  for (size_t left = std::min(kReasonsCheckedAtOnce, core.room.tickets.size()); left > 0; --left, ++next) {
    if (next == core.room.tickets.end()) next = core.room.tickets.begin();
    auto& [id, ticket] = *next;
    core.room.last_reported = id;
    if (!ticket.told_reason || ticket.state != State::queued || core.host.has_unread(ticket.client)) continue;
    const WaitReason reason = core.leases.scheduler_for(ticket.request.parent).explain(id, core.now).reason;
    if (reason != WaitReason::reading && reason != ticket.told_reason) tell_why(core, ticket);
  }
}

void answer_waiters(Core& core, bool were_scheduled) {
  for (auto next = core.room.unanswered.begin(); next != core.room.unanswered.end();) {
    const LeaseId id = *next++;
    if (give_first_answer(core, core.room.tickets.at(id), were_scheduled)) core.room.unanswered.erase(id);
  }
  while (!core.room.by_deadline.empty() && core.room.by_deadline.begin()->first <= core.now)
    give_up(core, core.room.tickets.at(core.room.by_deadline.begin()->second));
}

Time deadline_of_waiters(const Core& core) {
  Time deadline = core.room.by_deadline.empty() ? kNever : core.room.by_deadline.begin()->first;
  for (const LeaseId id : core.room.unanswered) {
    const Ticket& ticket = core.room.tickets.at(id);
    deadline = std::min(deadline, ticket.asked + patience_for(ticket));
  }
  return deadline;
}

}  // namespace berth
