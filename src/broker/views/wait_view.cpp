#include "broker/views/wait_view.hpp"

#include "base/text.hpp"
#include "broker/board/shadows.hpp"
#include "broker/core.hpp"
#include "broker/views/crowding_view.hpp"
#include "broker/views/elsewhere_view.hpp"
#include "broker/views/forecast.hpp"
#include "broker/views/holders.hpp"
#include "os/local_time.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

using State = Ticket::State;
// In a queue longer than this, places are worked out once a second, not once for each waiter.
constexpr size_t kExactPlaces = 128;

std::string starts_alone(const Core& core, LeaseId id, const Ledger& ledger) {
  const Holding* starting = core.leases.find(id);
  if (starting != nullptr && starting->record.findings.size_is_unknown) {
    return formatted(
        "{0} is a job whose size was lost with the lease store; nothing starts until it is measured or ends, "
        "or its owner runs `berth release {0}`",
        format_lease_id(id));
  }
  return formatted("{} ({}) is starting alone on {}", name_of(core, id), format_lease_id(id), ledger.name());
}

std::string kept_for(const Core& core, std::string_view what, LeaseId request, const Acquire& asked) {
  if (is_elsewhere(request))
    return formatted("{} is kept for {} ({}), which came first", what, name_of(core, request),
                     format_lease_id(request));
  const Acquire& ahead = core.room.tickets.at(request).request;
  const bool is_own = ahead.terms.uid == asked.terms.uid;
  const bool outranks = is_own && ahead.priority > asked.priority;
  if (is_own && !outranks && ahead.terms.group != asked.terms.group &&
      core.config.scheduler.max_overtakes != 0)
    return formatted("{} is kept for {} ({}), whose group has the turn", what, ahead.name,
                     format_lease_id(request));
  return formatted("{} is kept for {} ({}), which {}", what, ahead.name, format_lease_id(request),
                   outranks ? "has a higher priority" : "came first");
}

std::string_view way_to_start_before_booking(const Core& core, const Acquire& asked, Duration until_then) {
  if (asked.extras.job != 0) return "a --time-limit that ends by then, with `berth change`";
  if (asked.holder == Holder::manual) return "a --ttl that ends by then";
  if (asked.holder != Holder::job) return "a time limit that ends by then";
  // Just before a booking a preemptible job is kept off too, since it would soon be told to make way.
  return until_then > core.config.scheduler.max_preempt_grace
             ? "a --time-limit that ends by then, or --preemptible"
             : "a --time-limit that ends by then";
}

std::string booked(const Core& core, const Ledger& ledger, const Acquire& asked, LeaseId id) {
  const BookingRecord* booking = core.bookings.find(id);
  if (booking == nullptr) return formatted("a booking of {} has just ended", ledger.name());
  const std::string what = formatted("{} is {} {} ({})", ledger.name(),
                                     booking->is_maintenance ? "drained for"
                                     : is_elsewhere(id)      ? "kept for"
                                                             : "booked for",
                                     booking->name, format_lease_id(id));
  const Duration until_then = std::chrono::milliseconds(booking->starts_ms - core.wall_clock_ms(core.now));
  if (until_then <= Duration()) return formatted("{} until {}", what, local_time_with_zone(booking->ends_ms));
  const std::string_view remedy = way_to_start_before_booking(core, asked, until_then);
  return formatted("{} from {}{}", what, local_time_with_zone(booking->starts_ms),
                   asked.terms.preemptible ? "" : formatted("; to start before that, give {}", remedy));
}

std::string making_way(const Core& core, LeaseId parent, LeaseId waiter) {
  const Scheduler& scheduler = core.leases.scheduler_for(parent);
  std::set<std::string> names;
  for (const Hold& hold : scheduler.lease(waiter)->holds) {
    for (const Ledger::Account& account : scheduler.ledgers()[hold.device].accounts()) {
      const Course course = scheduler.lease(account.lease)->course;
      if (course == Course::leaves || course == Course::unloads)
        names.insert(formatted("{} ({})", name_of(core, account.lease), format_lease_id(account.lease)));
    }
  }
  if (names.empty()) return "the memory that was freed for it is on its way";
  return formatted("{}{} making way for it", *names.begin(),
                   names.size() == 1 ? " is" : formatted(" and {} more are", names.size() - 1));
}

std::string holders_of(Core& core, LeaseId parent, DeviceSlot slot, HolderTexts& texts) {
  const Ledger& ledger = core.leases.scheduler_for(parent).ledgers()[slot];
  std::string& holders = texts[{parent, slot}];
  if (holders.empty())
    holders = largest_holders(core, ledger, parent == 0 ? &core.devices[slot] : nullptr, HoldersBy::charge);
  return holders;
}

std::string unreachable(const Core& core, DeviceSlot slot) {
  return formatted("{} is unreachable: {}", core.devices[slot].label(), core.devices[slot].problem);
}

}  // namespace

std::string advice_on_outsiders(const Acquire& asked, const Ledger& ledger) {
  return formatted(
      "a program outside berth is keeping the card busy; to share it, give a size with --vram{}, or set "
      "idle_foreign = \"{}G\" in the config",
      asked.terms.size == Size() && !asked.extras.wants_no_company ? "" : " and no --exclusive",
      ledger.foreign() / kGiB + 1);
}

Waiting explain_wait(Core& core, const Ticket& ticket, HolderTexts& texts) {
  const Acquire& asked = ticket.request;
  Waiting waiting{asked.token, asked.id, asked.arrived - ticket.waited_before};
  if (ticket.deadline != kNever) waiting.remaining = ticket.deadline - core.now;
  if (asked.terms.size.unit == Size::Unit::bytes) waiting.wanted_bytes = asked.terms.size.amount;
  const auto because = [&](WaitReason reason, std::string detail) {
    waiting.reason = reason;
    waiting.detail = std::move(detail);
    return waiting;
  };
  if (ticket.state == State::unmatched)
    return because(WaitReason::reading, "the driver has not answered yet");
  if (ticket.state == State::offered || ticket.state == State::is_confirming)
    return because(WaitReason::starting, "it is about to start");
  if (ticket.state == State::paused)
    return because(WaitReason::paused, "its process is stopped; it keeps its place");

  const Scheduler& scheduler = core.leases.scheduler_for(asked.parent);
  const Explanation why = scheduler.explain(asked.id, core.now, Explainer::Readings::last);
  const Ledger& ledger = scheduler.ledgers()[why.device];
  const WaitReason reason = why.reason;
  const auto held_by = [&](DeviceSlot slot) {
    waiting.holders = holders_of(core, asked.parent, slot, texts);
    return formatted("{} is held by {}", scheduler.ledgers()[slot].name(), waiting.holders);
  };
  waiting.reserved_bytes = ledger.reserved();
  if (ledger.is_reachable()) {
    waiting.wanted_bytes = why.wanted;
    waiting.available_bytes = ledger.available();
  }
  if (why.crowding && why.crowding->reason == reason)
    return because(reason, describe(*why.crowding, ledger.name()));
  switch (why.reason) {
    case WaitReason::gate: {
      const GateReport gate = gate_report(core);
      return because(reason, gate.note && !gate.probe_healthy ? formatted("{}: {}", gate.message, *gate.note)
                                                              : gate.message);
    }
    case WaitReason::drained: return because(reason, formatted("{} is drained", ledger.name()));
    case WaitReason::booking: return because(reason, booked(core, ledger, asked, why.behind));
    case WaitReason::preemption:
      if (unloading_for(core, asked.id) != nullptr) break;
      return because(reason, making_way(core, asked.parent, asked.id));
    case WaitReason::start_alone: return because(reason, starts_alone(core, why.behind, ledger));
    case WaitReason::unreachable: return because(reason, unreachable(core, why.device));
    case WaitReason::compute_mode:
      if (ledger.compute_mode() == ComputeMode::prohibited) {
        return because(reason, formatted("{} is in prohibited compute mode; root can change that with "
                                         "`nvidia-smi -c DEFAULT`",
                                         ledger.name()));
      }
      return because(reason,
                     formatted("{}, and its compute mode admits one process at a time", held_by(why.device)));
    case WaitReason::job_cap:
      return because(reason,
                     formatted("{} has its max_jobs_per_device, {}", ledger.name(), ledger.max_jobs()));
    case WaitReason::earlier_request:
      return because(reason, kept_for(core, ledger.name(), why.behind, asked));
    case WaitReason::quota:
      if (why.behind != 0) return because(reason, kept_for(core, "the quota of its user", why.behind, asked));
      return because(reason, formatted("it would exceed the quota of its user, who holds {}",
                                       scheduler.quota_book().describe_use(asked.terms.uid)));
    case WaitReason::ram: {
      const Ledger& ram = scheduler.ledgers()[kRamSlot];
      if (!ram.is_reachable()) return because(reason, unreachable(core, kRamSlot));
      return because(reason,
                     why.behind != 0 ? kept_for(core, ram.name(), why.behind, asked) : held_by(kRamSlot));
    }
    case WaitReason::reading: return because(reason, formatted("{} is being read", ledger.name()));
    default: break;
  }
  std::string detail = held_by(why.device);
  if (why.reason == WaitReason::foreign_memory && asked.terms.exclusive && !ledger.is_idle()) {
    waiting.advice = advice_on_outsiders(asked, ledger);
    detail += "; " + waiting.advice;
  }
  if (!ticket.on_demand) return because(reason, std::move(detail));
  return because(ticket.on_demand->reason, formatted("{}; {}", ticket.on_demand->detail, detail));
}

std::vector<LeaseId> order_of_service(Core& core, size_t limit) {
  std::vector<LeaseId> order(core.room.offered.begin(), core.room.offered.end());
  const auto append_queue = [&](LeaseId parent) {
    const std::vector<LeaseId> queue = core.leases.scheduler_for(parent).order_of_service(limit);
    order.insert(order.end(), queue.begin(), queue.end());
  };
  append_queue(0);
  for (const LeaseId parent : core.leases.divided()) append_queue(parent);
  // Those outside any scheduler go before the first that arrived after them.
  std::vector<const Acquire*> outside;
  std::set<LeaseId> unscheduled = core.room.paused;
  unscheduled.insert(core.room.unmatched.begin(), core.room.unmatched.end());
  outside.reserve(unscheduled.size());
  for (const LeaseId id : unscheduled) outside.push_back(&core.room.tickets.at(id).request);
  std::vector<LeaseId> merged;
  auto next = outside.begin();
  for (const LeaseId id : order) {
    for (; !is_elsewhere(id) && next != outside.end() &&
           (*next)->arrived < core.room.tickets.at(id).request.arrived;
         ++next)
      merged.push_back((*next)->id);
    merged.push_back(id);
  }
  for (; next != outside.end(); ++next) merged.push_back((*next)->id);
  merged.resize(std::min(merged.size(), limit));
  return merged;
}

void note_places(Core& core, const std::vector<LeaseId>& order) {
  core.places.by_request.clear();
  core.places.last_by_runner.clear();
  for (const LeaseId id : order) {
    core.places.by_request.emplace(id, core.places.by_request.size() + 1);
    if (is_elsewhere(id)) continue;
    if (const Ticket& other = core.room.tickets.at(id); other.request.extras.job != 0)
      core.places.last_by_runner[other.queue()] = static_cast<std::uint32_t>(core.places.by_request.size());
  }
}

bool starts_in_order(const Core& core) {
  const size_t waiters = core.room.tickets.size() + count_waiters_elsewhere(core);
  // A waiter that is stopped is passed, and one inside a lease is in another line.
  const bool is_one_line =
      waiters == 1 || waiters == core.scheduler.waiting_count() + core.room.offered.size();
  return is_one_line && core.scheduler.starts_in_order() && core.submitted.has_plain_backlog();
}

Waiting describe_wait(Core& core, const Ticket& ticket) {
  const size_t length = core.room.tickets.size() + count_waiters_elsewhere(core);
  if (length <= kExactPlaces ? core.now != core.places.made : core.now - core.places.made >= 1s) {
    core.places.made = core.now;
    const std::vector<LeaseId> order = order_of_service(core, length);
    core.places.starts = ticket.request.extras.job == 0 || length > kExactPlaces
                             ? forecast_starts(core.leases, core.room, core.submitted, order, core.now)
                             : std::map<LeaseId, Time>();
    note_places(core, order);
    core.places.are_firm = starts_in_order(core);
  }
  HolderTexts texts;
  Waiting waiting = explain_wait(core, ticket, texts);
  waiting.queue_length = static_cast<std::uint32_t>(length);
  const auto place = core.places.by_request.find(ticket.request.id);
  waiting.place = place == core.places.by_request.end() ? waiting.queue_length
                                                        : std::min(place->second, waiting.queue_length);
  waiting.place_is_firm = core.places.are_firm;
  const std::uint32_t shown_place = waiting.place;
  if (ticket.request.extras.job == 0) add_backlogs(core, ticket, waiting);
  // The broker knows nothing of the lengths of jobs that it has not been shown.
  if (waiting.place == shown_place)
    waiting.starts_in = time_until_start(core.places.starts, waiting, core.now);
  return waiting;
}

// A runner's other jobs come after the last that it has shown, so they are ahead of whoever is behind that
// one.
void add_backlogs(const Core& core, const Ticket& ticket, Waiting& waiting) {
  const std::uint32_t shown_place = waiting.place;
  for (const auto& [queue, unasked] : core.submitted.unasked()) {
    const auto count =
        static_cast<std::uint32_t>(std::min<std::uint64_t>(unasked, UINT32_MAX - waiting.queue_length));
    waiting.queue_length += count;
    const auto last = core.places.last_by_runner.find(queue);
    if (last == core.places.last_by_runner.end() || last->second >= shown_place || count == 0) continue;
    const bool is_own = queue.first == ticket.request.terms.uid;
    if (is_own && core.submitted.has_only_other_groups(queue, ticket.request.extras)) continue;
    waiting.place += count;
    // Users and groups take turns, so not all of another's jobs come first.
    if (!is_own) waiting.place_is_firm = false;
    if (!is_own || !waiting.advice.empty()) continue;
    waiting.advice = "your submitted jobs go first, unless you give this a higher --priority";
    waiting.detail += "; " + waiting.advice;
  }
}

// The forecast knows only of memory and turns, so it says nothing of a request that waits for something else.
Duration time_until_start(const std::map<LeaseId, Time>& starts, const Waiting& waiting, Time now) {
  const auto start = starts.find(waiting.id);
  const bool waits_for_leases = waiting.reason == WaitReason::leases ||
                                waiting.reason == WaitReason::job_cap ||
                                waiting.reason == WaitReason::earlier_request;
  return waits_for_leases && start != starts.end() && start->second > now ? start->second - now : kForever;
}

}  // namespace berth
