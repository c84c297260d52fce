#pragma once

#include "broker/board/board.hpp"
#include "scheduler/way_planner.hpp"

namespace berth {

// These functions keep the scheduler's picture of the other brokers' leases and waiters true.

/// Brings the scheduler and the bookings into step with what counts of the peer's entry.
void enter_peer(Core& core, Peer& peer);
/// Null if the id is not that of a lease or waiter of another broker's.
[[nodiscard]] Shadow* find_shadow(Core& core, LeaseId id);
/// The scheduler would grant that waiter now, or has refused it.
void on_turn_elsewhere(Core& core, LeaseId id);
void on_refusal_elsewhere(Core& core, LeaseId id);
/// Has that lease's broker asked to make way for this broker's claim.
void ask_elsewhere(Core& core, const Giver& giver, LeaseId claim);

/// "a job of alice". Names stay with their brokers.
[[nodiscard]] std::string name_elsewhere(const Core& core, Uid uid);
/// "train.py" or "a job of alice", for any lease or waiter that a scheduler has.
[[nodiscard]] std::string name_of(const Core& core, LeaseId id);
/// The other broker's lease that a process on the device belongs to, or zero.
[[nodiscard]] LeaseId shadow_using(const Core& core, DeviceSlot slot, pid_t pid);
/// Adds what the others say that their leases use of the host's memory.
void add_uses_elsewhere(const Core& core, DeviceSlot slot, Reading& reading);

}  // namespace berth
