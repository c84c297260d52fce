#include "broker/waiting/start_watch.hpp"
#include "broker/core.hpp"
#include "broker/leases/ending.hpp"

namespace berth {
namespace {

// Allocator noise; anything less is not a change.
constexpr Bytes kSteadyWithin = 4 * kMiB;

// Where its own use cannot be told, the devices' stands in for it.
std::optional<Bytes> use_of(const Holding& holding, const Scheduler& scheduler) {
  Bytes used = 0;
  for (const Holding::Use& use : holding.uses) {
    const Ledger& ledger = scheduler.ledgers()[use.device];
    if (!ledger.is_reachable()) return std::nullopt;
    used += use.known ? use.observed : ledger.used();
  }
  return used;
}

}  // namespace

void check_starts(Core& core) {
  const Time now = core.now;
  std::vector<LeaseId> measured;
  for (auto& [id, holding] : core.leases.all()) {
    const LeaseRecord& record = holding.record;
    if (!record.terms.starts_alone) continue;
    const auto used = use_of(holding, core.scheduler);
    if (used && !holding.settling.use) holding.settling.use = holding.used() ? 0 : *used;
    if (used &&
        std::max(*used, *holding.settling.use) - std::min(*used, *holding.settling.use) > kSteadyWithin) {
      holding.settling.use = used;
      holding.settling.since = now;
    }
    // Use that has never moved is a job that has not begun to load.
    const bool settled = used && !record.extras.has_ready_command && holding.settling.since &&
                         now - *holding.settling.since >= core.config.scheduler.settle_time;
    if (!settled && now < after(record.started, record.extras.ready_timeout)) continue;
    if (record.findings.size_is_unknown) measured.push_back(id);
    core.leases.note_ready(holding);
    core.has_news = true;
  }
  // What such a job uses is now known, and counts as foreign memory.
  for (const LeaseId id : measured) release(core, *core.leases.find(id));
}

}  // namespace berth
