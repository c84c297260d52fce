#include "broker/leases/findings.hpp"

#include <algorithm>

#include "broker/core.hpp"

namespace berth {

namespace {

// A lease is stored this often, so that a later broker knows when it was last seen.
constexpr Duration kSeenInterval = std::chrono::seconds(5);
// A restart of the broker takes far less than the difference between these two.
constexpr Duration kLongestGap = std::chrono::seconds(10);

}  // namespace

void store_findings(Core& core) {
  const Time now = core.now;
  for (auto& [id, holding] : core.leases.all()) {
    LeaseFindings found = holding.record.findings;
    const Time last_seen = std::max(found.seen, holding.record.started);
    // Either no broker ran, or its device could not be read.
    const Time last_measured =
        holding.measured.peak && holding.used() ? std::min(last_seen, holding.measured.at) : last_seen;
    if (now - last_measured > kLongestGap + core.config.sample_interval) found.peak_is_partial = true;
    found.peak = holding.measured.peak;
    found.ram_peak = holding.measured.ram_peak;
    found.overran = holding.measured.has_overrun;
    found.credits.clear();
    for (const Holding::Use& use : holding.uses) {
      const bool may_have_credit = !use.known && use.reserved > 0;
      found.credits.push_back(may_have_credit ? core.scheduler.ledgers()[use.device].untracked_credit() : 0);
    }
    if (found == holding.record.findings && now - last_seen < kSeenInterval) continue;
    found.seen = now;
    if (!holding.is_unused) found.seen_ms = core.wall_clock_ms(now);
    found.use = holding.measured.use_over_time;
    core.leases.change(holding).findings = std::move(found);
  }
}

void restore_findings(Holding& holding, Scheduler& scheduler, Time now) {
  LeaseFindings& found = holding.record.findings;
  holding.measured.peak = found.peak;
  holding.measured.at = std::max(found.seen, holding.record.started);
  holding.measured.ram_peak = found.ram_peak;
  holding.measured.has_overrun = found.overran;
  holding.measured.use_over_time = found.use;
  // The first release stored no findings.
  if (now - holding.measured.at > (found.seen == Time() ? std::chrono::seconds(1) : kLongestGap)) {
    found.peak_is_partial = true;
    // It may have worked while nobody looked.
    found.idle_since = found.told_of_idle = std::nullopt;
    // By now the credited memory may be another process's.
    return;
  }
  for (size_t index = 0; index < std::min(found.credits.size(), holding.uses.size()); ++index)
    scheduler.restore_credit(holding.uses[index].device, found.credits[index]);
}

}  // namespace berth
