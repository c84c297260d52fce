// From what a client asked for to a request that the scheduler can take.
#include "base/text.hpp"
#include "broker/waiting/waiting_room.hpp"

namespace berth {

Result<Request> WaitingRoom::request_for(const Ticket& ticket) {
  const Acquire& asked = ticket.request;
  auto selection = devices_.select(asked);
  if (const Holding* parent = leases_.find(asked.parent)) {
    DeviceSet held;
    std::vector<std::string> labels;
    for (const Holding::Use& use : parent->uses) {
      held[use.device] = use.reserved > 0;
      if (use.reserved > 0) labels.push_back(devices_[use.device].label());
    }
    if (!selection || (selection->allowed &= held).none()) {
      return fail(ErrorCode::no_device,
                  "this runs inside {}, and can use only {}; leave --device and --require out",
                  format_lease_id(asked.parent), join(labels, ", "));
    }
  }
  if (!selection) return fail(std::move(selection.error()));
  Request request{asked.id,
                  asked.terms,
                  asked.priority,
                  asked.arrived,
                  asked.gpus,
                  selection->allowed,
                  std::move(selection->preferred),
                  asked.ignore_gate,
                  asked.resizes,
                  head_start_of(ticket),
                  asked.ram_bytes,
                  ticket.waited_before};
  for (DeviceSlot slot = 0; request.ram > 0 && slot < devices_.size(); ++slot) {
    // That pool is all of the host's memory, so a second account of it would only count the job twice.
    if (request.allowed[slot] && devices_[slot].info.is_default_pool &&
        request.terms.size.unit == Size::Unit::bytes)
      request.terms.size.amount =
          std::min(request.terms.size.amount + std::exchange(request.ram, 0), kMaxBytes);
  }
  if (request.ram > 0) devices_.list_ram();
  if (!asked.avoid.empty()) {
    Request elsewhere = request;
    elsewhere.allowed &= ~devices_.with_ids(asked.avoid);
    if (leases_.scheduler_for(asked.parent).check(elsewhere)) return elsewhere;
  }
  return request;
}

Result<> WaitingRoom::check(Acquire request) {
  request.parent = 0;
  Ticket ticket{std::move(request)};
  fit_to_devices(ticket);
  return request_for(ticket).and_then(
      [&](const Request& made) { return leases_.scheduler_for(0).check(made); });
}

void WaitingRoom::fit_to_devices(Ticket& ticket) {
  Acquire& asked = ticket.request;
  if (asked.takes_all_visible) asked.gpus = std::max(asked.gpus, devices_.count_visible_gpus(asked));
  cut_to_quota(ticket);
}

bool WaitingRoom::cut_to_quota(Ticket& ticket) {
  Acquire& asked = ticket.request;
  const Bytes quota = config_.quotas.of(asked.terms.uid).vram;
  if (!asked.up_to_quota || asked.terms.size != Size() || asked.parent != 0 || quota == kUnlimited)
    return false;
  const auto whole = request_for(ticket);
  if (!whole || leases_.scheduler_for(0).check(*whole)) return false;
  asked.terms.resize(Size::of_bytes(std::max<Bytes>(quota / asked.gpus, 1)));
  return true;
}

Result<> WaitingRoom::enqueue(Ticket& ticket) {
  const Acquire& asked = ticket.request;
  fit_to_devices(ticket);
  auto request = request_for(ticket);
  if (!request) return fail(std::move(request.error()));
  if (!request->head_start.empty()) started_ahead_.insert(asked.id);
  auto submitted = leases_.scheduler_for(asked.parent).submit(std::move(*request));
  if (submitted) ticket.state = Ticket::State::queued;
  if (!submitted && asked.parent != 0) {
    submitted.error().message +=
        formatted(" (this runs inside {}, and can only divide it)", format_lease_id(asked.parent));
  }
  return submitted;
}

// Such a process may take a second lease there, and would otherwise wait for itself.
bool WaitingRoom::is_only_process_on(DeviceSlot slot, ProcessId process) const {
  const Ledger& ledger = leases_.scheduler_for(0).ledgers()[slot];
  return ledger.compute_mode() == ComputeMode::exclusive_process &&
         std::ranges::any_of(ledger.accounts(), [&](const Ledger::Account& account) {
           const Holding* holding = leases_.find(account.lease);
           return holding != nullptr && holding->record.holder == Holder::process &&
                  holding->record.owner == process;
         });
}

// Only a process's oldest request has it, so that no byte counts twice.
std::vector<Hold> WaitingRoom::head_start_of(const Ticket& ticket) const {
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

Bytes WaitingRoom::head_starts_on(DeviceSlot slot) const {
  Bytes bytes = 0;
  for (const LeaseId id : started_ahead_) {
    for (const Hold& held : head_start_of(tickets_.at(id))) bytes += held.device == slot ? held.bytes : 0;
  }
  return bytes;
}

void WaitingRoom::on_reading(Duration took) {
  for (const LeaseId id : profiled_) tickets_.at(id).phases->device_read.add(took);
  std::set<LeaseId> candidates = std::exchange(started_ahead_, {});
  for (DeviceSlot slot = 0; slot < devices_.size(); ++slot) {
    for (const ForeignHolder& holder : devices_[slot].foreign) {
      const auto oldest = by_process_.lower_bound({holder.pid, 0});
      if (oldest != by_process_.end() && oldest->first == holder.pid) candidates.insert(oldest->second);
    }
  }
  for (const LeaseId id : candidates) {
    const Ticket* ticket = find(id);
    if (ticket == nullptr || ticket->state != Ticket::State::queued) continue;
    std::vector<Hold> head_start = head_start_of(*ticket);
    if (!head_start.empty()) started_ahead_.insert(id);
    leases_.scheduler_for(0).set_head_start(id, std::move(head_start));
  }
}

void WaitingRoom::match_devices() {
  while (!unmatched_.empty()) {
    const LeaseId id = unmatched_.extract(unmatched_.begin()).value();
    if (auto queued = enqueue(tickets_.at(id)); !queued) refuse(id, std::move(queued.error()));
  }
}

void WaitingRoom::match_devices_again() {
  for (auto& [id, ticket] : tickets_) {
    if (ticket.state == Ticket::State::queued) leave_scheduler(ticket, Ticket::State::unmatched);
  }
}

}  // namespace berth
