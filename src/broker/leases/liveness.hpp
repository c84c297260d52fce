#pragma once

#include "broker/leases/holding.hpp"

namespace berth {

struct Core;

// These functions take back the leases whose holders have gone without a word. Time alone never takes a lease
// from a living process.

/// Reclaims the leases whose time to live is over, and those whose last process has gone unreported.
void follow_holders(Core& core);
/// Reclaims the leases of processes that are gone though a forked child keeps their connection, or that have
/// let go while no broker could hear it.
void check_holding_processes(Core& core);
/// Reclaims the leases that only a stopped keeper or runner still holds, with no job under them.
void check_stopped_holders(Core& core);
/// The living processes of a lease, looked for now.
[[nodiscard]] std::vector<ProcessId> find_members(Core& core, const Holding& holding);

}  // namespace berth
