#include "broker/waiting/head_starts.hpp"

#include <algorithm>

namespace berth {

void HeadStarts::add(const Ticket& ticket) {
  const Acquire& asked = ticket.request;
  if (asked.holder == Holder::process && asked.parent == 0 && asked.resizes == 0)
    by_process_.emplace(ticket.owner.pid, asked.id);
}

void HeadStarts::remove(const Ticket& ticket) {
  by_process_.erase({ticket.owner.pid, ticket.request.id});
  started_ahead_.erase(ticket.request.id);
}

std::vector<Hold> HeadStarts::begin(const Ticket& ticket) {
  std::vector<Hold> head_start = head_start_of(ticket);
  if (!head_start.empty()) started_ahead_.insert(ticket.request.id);
  return head_start;
}

// Such a process may take a second lease there, and would otherwise wait for itself.
bool HeadStarts::is_only_process_on(DeviceSlot slot, ProcessId process) const {
  const Ledger& ledger = leases_.scheduler_for(0).ledgers()[slot];
  return ledger.compute_mode() == ComputeMode::exclusive_process &&
         std::ranges::any_of(ledger.accounts(), [&](const Ledger::Account& account) {
           const Holding* holding = leases_.find(account.lease);
           return holding != nullptr && holding->record.holder == Holder::process &&
                  holding->record.owner == process;
         });
}

// Only a process's oldest request has it, so that no byte counts twice.
std::vector<Hold> HeadStarts::head_start_of(const Ticket& ticket) const {
  std::vector<Hold> held;
  const auto oldest = by_process_.lower_bound({ticket.owner.pid, 0});
  if (oldest == by_process_.end() || oldest->second != ticket.request.id) return held;
  for (DeviceSlot slot = 0; slot < devices_.size(); ++slot) {
    const auto own = std::ranges::find(devices_[slot].foreign, ticket.owner.pid, &ForeignHolder::pid);
    if (own == devices_[slot].foreign.end()) {
      if (is_only_process_on(slot, ticket.owner)) held.push_back({slot, 0});
      continue;
    }
    // What may have been credited to an untracked lease is not among the foreign bytes.
    const Bytes credited = own->claimable ? leases_.scheduler_for(0).ledgers()[slot].untracked_credit() : 0;
    if (const Bytes bytes = less(own->bytes.value_or(0), credited); bytes > 0) held.push_back({slot, bytes});
  }
  return held;
}

Bytes HeadStarts::total_on(DeviceSlot slot) const {
  Bytes bytes = 0;
  for (const LeaseId id : started_ahead_) {
    for (const Hold& held : head_start_of(tickets_.at(id))) bytes += held.device == slot ? held.bytes : 0;
  }
  return bytes;
}

void HeadStarts::update() {
  std::set<LeaseId> candidates = std::exchange(started_ahead_, {});
  for (DeviceSlot slot = 0; slot < devices_.size(); ++slot) {
    for (const ForeignHolder& holder : devices_[slot].foreign) {
      const auto oldest = by_process_.lower_bound({holder.pid, 0});
      if (oldest != by_process_.end() && oldest->first == holder.pid) candidates.insert(oldest->second);
    }
  }
  for (const LeaseId id : candidates) {
    const Ticket& ticket = tickets_.at(id);
    if (ticket.state == Ticket::State::queued) leases_.scheduler_for(0).set_head_start(id, begin(ticket));
  }
}

}  // namespace berth
