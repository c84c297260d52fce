#include "broker/guards/idle_watch.hpp"

#include "broker/core.hpp"
#include "broker/events.hpp"
#include "broker/leases/ending.hpp"

namespace berth {
namespace {

constexpr Duration kFirstLook = std::chrono::seconds(10);

std::string how_it_rests(const Holding& holding, Time now) {
  const Duration rested = now - holding.record.findings.idle_since.value_or(now);
  return formatted("has {} for {}", holding.used().value_or(0) == 0 ? "held no memory" : "had no load",
                   format_duration(std::chrono::round<std::chrono::seconds>(rested)));
}

// An untracked lease's processes are not known, but a GPU can still show that it has none.
bool has_nobody_at_work(const Core& core, const Holding& holding) {
  return holding.parts == 0 && std::ranges::all_of(holding.uses, [&](const Holding::Use& use) {
           const Device& device = core.devices[use.device];
           const Ledger& ledger = core.scheduler.ledgers()[use.device];
           return !device.info.is_pool() && use.observed == 0 && ledger.untracked_credit() == 0 &&
                  ledger.is_idle() && std::ranges::all_of(device.foreign, &ForeignHolder::graphics);
         });
}

// Empty if that is not known.
std::optional<bool> is_at_rest(const Core& core, const Holding& holding) {
  const auto is_unread = [&](const Holding::Use& use) { return !core.devices[use.device].problem.empty(); };
  if (std::ranges::any_of(holding.uses, is_unread)) return std::nullopt;
  if (holding.record.terms.untracked)
    return has_nobody_at_work(core, holding) ? std::optional(true) : std::nullopt;
  if (!holding.used() || !holding.measured.peak) return std::nullopt;
  if (holding.used() == 0) return true;
  const auto load = holding.load_percent();
  return load ? std::optional(*load == 0) : std::nullopt;
}

Duration warning_time(const Core& core) {
  return std::min<Duration>(core.config.idle_after / 2, std::chrono::minutes(15));
}

// berth did not start a program that holds a lease through the library, and a job with no keeper cannot be
// told.
bool can_be_ended(const Core& core, const Holding& holding) {
  const Holder holder = holding.record.holder;
  return core.config.ends_idle_leases && !holding.record.ending &&
         (holder == Holder::manual ? holding.parts == 0 : holder == Holder::job && holding.client != 0);
}

void warn_of_idleness(Core& core, Holding& holding) {
  const LeaseRecord& record = holding.record;
  core.leases.change(holding).findings.told_of_idle = core.now;
  const std::string outlook =
      can_be_ended(core, holding)
          ? formatted("if that lasts another {}, it is ended once a waiting job needs its memory",
                      format_duration(warning_time(core)))
          : "end it if it is not needed, so that others can have its memory";
  Event event = lease_event(EventKind::idle, record,
                            formatted("is idle: it {}; {}", how_it_rests(holding, core.now), outlook));
  event.to = "idle";
  event.used_bytes = holding.used();
  event.budget_bytes = record.bytes_on_each();
  core.out.send(holding.client, Notice{record.id, event.message});
  publish(core, std::move(event));
}

}  // namespace

Duration idle_for(const Core& core, const Holding& holding) {
  const auto rests = is_at_rest(core, holding);
  if (!rests) return kForever;
  return *rests ? core.now - holding.record.findings.idle_since.value_or(core.now) : Duration();
}

void follow_idleness(Core& core, Holding& holding) {
  LeaseFindings& found = holding.record.findings;
  // A broker that has just started has measured nothing yet, and keeps what the last one knew.
  const auto rests = is_at_rest(core, holding);
  if (!rests && found.idle_since < core.self.started && found.idle_since &&
      core.now < core.self.started + kFirstLook)
    return;
  if (!rests.value_or(false) || holding.measured.last_busy > found.idle_since.value_or(core.now)) {
    found.idle_since = found.told_of_idle = std::nullopt;
    return;
  }
  if (!found.idle_since) found.idle_since = core.now;
  const bool is_exempt = holding.record.terms.service || holding.record.terms.is_server ||
                         holding.record.parent != 0 || holding.record.ending;
  if (is_exempt || core.now < after(*found.idle_since, core.config.idle_after)) {
    found.told_of_idle.reset();
  } else if (!found.told_of_idle) {
    warn_of_idleness(core, holding);
  }
}

bool may_end_for_idleness(const Core& core, const Holding& holding) {
  const std::optional<Time>& told = holding.record.findings.told_of_idle;
  return told && core.now >= *told + warning_time(core) && can_be_ended(core, holding);
}

void end_for_idleness(Core& core, Holding& holding, std::string_view waiter) {
  Event event =
      lease_event(EventKind::idle, holding.record,
                  formatted("is ended for {}, since it {}", waiter, how_it_rests(holding, core.now)));
  event.to = "ended";
  publish(core, event);
  end_lease(core, holding, Cause::idle, std::move(event.message), core.config.kill_grace);
}

void report_if_overdue(Core& core, Holding& holding) {
  const LeaseRecord& record = holding.record;
  const Duration limit = std::min(core.config.max_time_limit, record.extras.due_after.value_or(kForever));
  if (record.holder != Holder::process || core.now < after(record.started, limit) ||
      record.findings.is_overdue)
    return;
  core.leases.change(holding).findings.is_overdue = true;
  publish(core,
          lease_event(
              EventKind::overdue, record,
              formatted(
                  "has been held by pid {} for longer than {}, {}; end that process, or run `berth release "
                  "--force {}`",
                  record.owner.pid, limit == core.config.max_time_limit ? "max_time_limit" : "its time limit",
                  format_duration(limit), format_lease_id(record.id))));
}

}  // namespace berth
