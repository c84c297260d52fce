#include "broker/guards/neighbour_watch.hpp"

#include "os/users.hpp"

namespace berth {

// A process that draws is the desktop's. One that cannot be named has just exited, or may be the work of a
// lease that cannot be traced.
std::vector<const ForeignHolder*> NeighbourWatch::outsiders_on(DeviceSlot slot) {
  const bool has_leases = !leases_.scheduler_for(0).ledgers()[slot].accounts().empty();
  std::vector<const ForeignHolder*> outsiders;
  for (const ForeignHolder& holder : devices_[slot].foreign) {
    if (!holder.graphics && !(holder.claimable && has_leases)) outsiders.push_back(&holder);
  }
  return outsiders;
}

void NeighbourWatch::note_company_on(DeviceSlot slot, LeaseId parent) {
  const auto& accounts = leases_.scheduler_for(parent).ledgers()[slot].accounts();
  if (std::ranges::count(accounts, false, &Ledger::Account::is_claim) < 2 && outsiders_on(slot).empty())
    return;
  for (const Ledger::Account& account : accounts) {
    if (Holding* holding = leases_.find(account.lease)) holding->record.findings.has_shared = true;
  }
}

void NeighbourWatch::note_company_of(const Holding& holding) {
  for (const Holding::Use& use : holding.uses) {
    if (use.reserved > 0) note_company_on(use.device, holding.record.parent);
  }
}

bool NeighbourWatch::has_shared(const Holding& holding) {
  note_company_of(holding);
  const Holding* whole = leases_.find(holding.record.parent);
  return holding.record.findings.has_shared || (whole != nullptr && has_shared(*whole));
}

void NeighbourWatch::report(DeviceSlot slot, const ForeignHolder& holder) {
  const Device& device = devices_[slot];
  events_.publish(
      {.kind = EventKind::foreign,
       .message = formatted("{} (pid {}) of {} uses {} on {} without a lease", holder.name.value_or("?"),
                            holder.pid, holder.uid ? user_in_words(*holder.uid) : "an unknown user",
                            format_bytes(holder.bytes.value_or(0)), device.label()),
       .device = device.info.id,
       .name = holder.name,
       .uid = holder.uid,
       .used_bytes = holder.bytes,
       .budget_bytes = config_.gpu.idle_foreign});
}

void NeighbourWatch::on_reading(DeviceSlot slot) {
  if (slot == kRamSlot) return;
  note_company_on(slot, 0);
  std::set<pid_t>& reported = reported_[slot];
  std::erase_if(reported, [&](pid_t pid) {
    return std::ranges::count(devices_[slot].foreign, pid, &ForeignHolder::pid) == 0;
  });
  for (const ForeignHolder* holder : outsiders_on(slot)) {
    if (holder->bytes > config_.gpu.idle_foreign && holder->name && events_.has_listeners() &&
        reported.insert(holder->pid).second)
      report(slot, *holder);
  }
}

}  // namespace berth
