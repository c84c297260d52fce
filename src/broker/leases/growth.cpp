#include "broker/leases/growth.hpp"

#include <algorithm>

namespace berth {
namespace {

// When a part has grown, the whole needs room for that and for all that its other parts are promised.
Bytes needed_by_parts(const Holding& holding, DeviceSlot slot) {
  if (!holding.division || slot >= holding.division->ledgers().size()) return 0;
  const Ledger& ledger = holding.division->ledgers()[slot];
  return ledger.charged() > ledger.reserved() ? ledger.charged() : 0;
}

void charge_growth(LeaseTable& leases, const Holding& holding, DeviceSlot slot) {
  for (const Holding* lease = &holding; lease != nullptr; lease = leases.find(lease->record.parent)) {
    const auto use = std::ranges::find(lease->uses, slot, &Holding::Use::device);
    if (use == lease->uses.end() || use->reserved == 0) return;
    leases.scheduler_for(lease->record.parent)
        .set_growth(lease->record.id, slot, std::max(use->grown, needed_by_parts(*lease, slot)));
  }
}

}  // namespace

Bytes room_to_grow(LeaseTable& leases, const Holding& holding, DeviceSlot slot, Time now) {
  const LeaseRecord& record = holding.record;
  const Scheduler& scheduler = leases.scheduler_for(record.parent);
  const Holding* whole = leases.find(record.parent);
  if (slot >= scheduler.ledgers().size()) return room_to_grow(leases, *whole, slot, now);
  const GrowthRules rules = scheduler.growth_rules();
  const Bytes room = whole == nullptr ? rules.most_for(record.id, slot, now)
                                      : less(room_to_grow(leases, *whole, slot, now),
                                             rules.held_for_others(record.id, slot, now));
  // What it has been given already stays its own, whoever has come since.
  const Ledger::Account* own = scheduler.ledgers()[slot].account(record.id);
  return own == nullptr ? room : std::max({room, own->reserved, own->grown});
}

void set_growth(LeaseTable& leases, Holding& holding, Holding::Use& use, Bytes bytes) {
  // It is stored, or the next broker could give the same memory to another before the job has allocated it.
  if (std::exchange(use.grown, bytes) != bytes) {
    std::vector<Bytes>& stored = leases.change(holding).findings.grown;
    stored.clear();
    for (const Holding::Use& each : holding.uses) stored.push_back(each.grown);
  }
  charge_growth(leases, holding, use.device);
}

void tidy_growth(LeaseTable& leases) {
  for (auto& [id, holding] : leases.all()) {
    for (Holding::Use& use : holding.uses) {
      const bool is_abandoned =
          use.grown > 0 && holding.client == 0 && holding.processes.sentinel != holding.record.keeper;
      if (is_abandoned || holding.division) set_growth(leases, holding, use, is_abandoned ? 0 : use.grown);
    }
  }
}

}  // namespace berth
