#include "broker/views/elsewhere_view.hpp"

#include "broker/board/shadows.hpp"
#include "broker/core.hpp"

namespace berth {
namespace {

WaiterStatus status_of_waiter(const Core& core, const Shadow& shadow) {
  const Terms& terms = shadow.waiter ? shadow.waiter->terms : shadow.lease->terms;
  WaiterStatus status{shadow.id, name_elsewhere(core, terms.uid), terms.uid};
  if (terms.size.unit == Size::Unit::bytes) status.bytes = terms.size.amount;
  status.gpus = shadow.waiter ? shadow.waiter->gpus : static_cast<std::uint32_t>(shadow.lease->holds.size());
  status.ram_bytes = shadow.waiter ? shadow.waiter->ram_bytes : shadow.lease->ram.bytes;
  status.reason = shadow.waiter ? WaitReason::leases : WaitReason::starting;
  status.detail = shadow.waiter ? "only its owner can see why it waits" : "memory is being kept for it";
  status.waited =
      std::max(core.now - (shadow.waiter ? shadow.waiter->arrived : shadow.lease->arrived), Duration());
  status.preemptible = terms.preemptible;
  return status;
}

LeaseStatus status_of_lease(const Core& core, const Shadow& shadow) {
  const PlacedLease& placed = *core.scheduler.lease(shadow.id);
  const Terms& terms = placed.terms;
  LeaseStatus status{shadow.id, name_elsewhere(core, terms.uid), terms.uid};
  status.bytes = std::ranges::min(placed.holds, {}, &Hold::bytes).bytes;
  status.used_bytes = 0;
  for (const Hold& hold : placed.holds) {
    const Ledger::Account& account = *core.scheduler.ledgers()[hold.device].account(shadow.id);
    status.devices.push_back(core.devices[hold.device].info.id);
    status.used_bytes = account.use_known && status.used_bytes
                            ? std::optional(std::max(*status.used_bytes, account.observed))
                            : std::nullopt;
  }
  status.overrun = status.used_bytes > status.bytes && !terms.exclusive;
  status.state = shadow.lease->course == Course::leaves ? LeaseState::ending : LeaseState::running;
  status.exclusive = terms.exclusive;
  status.service = terms.service;
  status.preemptible = terms.preemptible;
  status.starting_alone = terms.starts_alone;
  status.yielded = shadow.lease->yielded;
  status.ram_bytes = shadow.lease->ram.bytes;
  status.age = std::max(core.now - placed.started, Duration());
  if (terms.time_limit != kForever) status.remaining = std::max(terms.time_limit - status.age, Duration());
  return status;
}

}  // namespace

size_t count_waiters_elsewhere(const Core& core) {
  size_t count = 0;
  for (const auto& [name, peer] : core.board.peers) {
    for (const auto& [theirs, shadow] : peer.shadows) count += shadow.state == Shadow::State::waits ? 1 : 0;
  }
  return count;
}

WaiterStatus waiter_elsewhere(const Core& core, LeaseId id) {
  for (const auto& [name, peer] : core.board.peers) {
    for (const auto& [theirs, shadow] : peer.shadows) {
      if (shadow.id == id) return status_of_waiter(core, shadow);
    }
  }
  broken_invariant("a waiter of another broker");
}

void add_work_elsewhere(const Core& core, Status& status, size_t max_waiting) {
  for (const auto& [name, peer] : core.board.peers) {
    for (const auto& [theirs, shadow] : peer.shadows) {
      const bool holds = shadow.state == Shadow::State::holds;
      if (holds && core.scheduler.lease(shadow.id)->holds.empty()) continue;
      if (holds && shadow.lease->course != Course::is_claim) {
        status.leases.push_back(status_of_lease(core, shadow));
        continue;
      }
      const auto is_shared = [&](const std::string& device) { return core.board.devices.contains(device); };
      if (!holds && (!shadow.waiter || std::ranges::none_of(shadow.waiter->devices, is_shared))) continue;
      ++status.waiting_count;
      if (shadow.state == Shadow::State::waits || status.waiting.size() >= max_waiting) continue;
      status.waiting.push_back(status_of_waiter(core, shadow));
      status.waiting.back().place = static_cast<std::uint32_t>(status.waiting.size());
    }
    if (const std::uint64_t more = less(peer.entry.waiting_count, peer.entry.waiters.size());
        more > 0 && peer.entry.waiters.size() == kMaxEntryWaiters && !peer.is_silent)
      status.backlog.push_back({peer.uid, more});
  }
}

}  // namespace berth
