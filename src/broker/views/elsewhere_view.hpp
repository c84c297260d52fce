#pragma once

#include "protocol/messages.hpp"

namespace berth {

struct Core;

// What the status shows of the other brokers' work: its user, its size and its times, and nothing else.

/// Those that this broker's scheduler has in its order of service.
[[nodiscard]] size_t count_waiters_elsewhere(const Core& core);
[[nodiscard]] WaiterStatus waiter_elsewhere(const Core& core, LeaseId id);
/// Adds the leases, and the waiters that the status does not have yet.
void add_work_elsewhere(const Core& core, Status& status, size_t max_waiting);

}  // namespace berth
