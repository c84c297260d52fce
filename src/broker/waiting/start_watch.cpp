#include "broker/waiting/start_watch.hpp"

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

bool check_starts(LeaseTable& leases, Duration settle_time, Time now) {
  bool ended_any = false;
  std::vector<LeaseId> measured;
  for (auto& [id, holding] : leases.all()) {
    const LeaseRecord& record = holding.record;
    if (!record.terms.starts_alone) continue;
    const auto used = use_of(holding, leases.scheduler_for(0));
    if (used && !holding.steady_use) holding.steady_use = holding.used() ? 0 : *used;
    if (used && std::max(*used, *holding.steady_use) - std::min(*used, *holding.steady_use) > kSteadyWithin) {
      holding.steady_use = used;
      holding.steady_since = now;
    }
    // Use that has never moved is a job that has not begun to load.
    const bool settled = used && !record.extras.has_ready_command && holding.steady_since &&
                         now - *holding.steady_since >= settle_time;
    if (!settled && now < after(record.started, record.extras.ready_timeout)) continue;
    if (record.findings.size_is_unknown) measured.push_back(id);
    leases.note_ready(holding);
    ended_any = true;
  }
  // What such a job uses is now known, and counts as foreign memory.
  for (const LeaseId id : measured) leases.finish(*leases.find(id), now);
  return ended_any;
}

}  // namespace berth
