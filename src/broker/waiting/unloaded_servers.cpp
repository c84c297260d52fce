#include "broker/waiting/unloaded_servers.hpp"

#include <algorithm>

#include "broker/core.hpp"
#include "broker/events.hpp"

namespace berth {
namespace {

// A smaller rise than this is the driver's own wobble, and no model.
constexpr Bytes kLeastReload = 16 * kMiB;

bool take_back_full_lease(Core& core, Holding& holding) {
  const LeaseRecord& record = holding.record;
  Scheduler& scheduler = core.leases.scheduler_for(record.parent);
  if (holding.growth != 0 ||
      !scheduler.growth_rules().could_reserve(record.id, record.findings.full_bytes, core.now))
    return false;
  scheduler.resize(record.id, Size::of_bytes(record.findings.full_bytes), core.now);
  core.leases.note_resize(holding);
  note_grown(core, record.id);
  return true;
}

void follow_server(Core& core, Holding& holding) {
  const LeaseRecord& record = holding.record;
  const Bytes reserved = record.bytes_on_each();
  // What an untracked server still holds counts as foreign from now on.
  const Bytes used = std::max<Bytes>(holding.used().value_or(0), 1);
  if (record.findings.is_unloaded && used < reserved && holding.growth == 0)
    std::ignore = core.leases.shrink(holding, Size::of_bytes(used), core.now);

  const bool has_reloaded = used >= reserved + kLeastReload;
  const bool asks_first =
      holding.client != 0 && (record.findings.cap == CapState::on || record.findings.cap == CapState::guard);
  // Nothing shows when an untracked server with no cap loads again. So it gets its lease back as soon as
  // nobody else wants the memory.
  if (!asks_first && !holding.used() && core.room.tickets.empty()) take_back_full_lease(core, holding);
  if (!has_reloaded) return;
  if (!asks_first && !holding.told.of_regrowth) note_loading(core, holding);
  if (!asks_first && record.findings.full_bytes != 0) take_back_full_lease(core, holding);
  if (record.findings.full_bytes == 0 || std::exchange(holding.told.of_regrowth, true)) return;
  Event event = lease_event(
      EventKind::regrowth, record,
      formatted("has grown from {} to {}, while others have the rest of its {}", format_bytes(reserved),
                format_bytes(used), format_bytes(record.findings.full_bytes)));
  event.used_bytes = used;
  publish(core, std::move(event));
}

}  // namespace

void note_unloaded(Core& core, Holding& holding) {
  LeaseFindings& found = core.leases.change(holding).findings;
  found.full_bytes = std::max(found.full_bytes, holding.record.bytes_on_each());
  found.is_unloaded = true;
  holding.told.of_regrowth = false;
  core.leases.scheduler_for(holding.record.parent).set_yielded(holding.record.id, true);
  follow_server(core, holding);
}

bool note_loading(Core& core, Holding& holding) {
  if (holding.record.findings.full_bytes == 0) return false;
  holding.measured.busy_until = core.now + kQuietBeforeUnloading;
  // Whoever it unloaded for may ask it again, once it is idle.
  if (const auto last = core.unloadings.by_server.find(holding.record.id);
      last != core.unloadings.by_server.end() && last->second.step == Unloading::Step::rests)
    core.unloadings.by_server.erase(last);
  return take_back_full_lease(core, holding);
}

void note_grown(Core& core, LeaseId id) {
  Holding& holding = *core.leases.find(id);
  LeaseFindings& found = holding.record.findings;
  if (found.full_bytes == 0) return;
  holding.measured.busy_until = core.now + kQuietBeforeUnloading;
  core.leases.change(holding).findings.is_unloaded = false;
  if (holding.record.bytes_on_each() >= found.full_bytes) found.full_bytes = 0;
  core.leases.scheduler_for(holding.record.parent).set_yielded(id, false);
}

void follow_unloaded_servers(Core& core) {
  for (auto& [id, holding] : core.leases.all()) {
    if (holding.record.findings.full_bytes != 0 && !holding.finished) follow_server(core, holding);
  }
}

bool could_make_way_for(const Core& core, const Holding& server, Bytes bytes) {
  const LeaseRecord& record = server.record;
  const Scheduler& scheduler = core.leases.scheduler_for(record.parent);
  std::set<LeaseId> gone = scheduler.growth_rules().making_way_for(record.id);
  gone.insert(server.growth);
  return scheduler.growth_rules(std::move(gone)).could_reserve(record.id, bytes, core.now);
}

void refuse_hopeless_reloads(Core& core) {
  // Memory may still be on its way from a server that has just been asked, or from a job that has just ended.
  constexpr Duration kTimeToUnload = std::chrono::seconds(5);
  if (core.now < core.unloadings.last_unloaded + kTimeToUnload) return;
  for (const auto& [id, holding] : core.leases.all()) {
    const Ticket* ticket = holding.record.holder == Holder::job ? core.room.find(holding.growth) : nullptr;
    const auto has_departing = [&](const Holding::Use& use) {
      const Ledger& ledger = core.scheduler.ledgers()[use.device];
      return ledger.cooling() + ledger.departing_foreign() > 0;
    };
    if (ticket == nullptr || !ticket->admitted || std::ranges::any_of(holding.uses, has_departing) ||
        could_make_way_for(core, holding, ticket->request.terms.size.amount))
      continue;
    refuse_waiter(core, holding.growth, {ErrorCode::busy, "nobody is left to make way for it"});
  }
}

}  // namespace berth
