#pragma once

#include "broker/waiting/ticket.hpp"

namespace berth {

struct Core;

// These functions carry out the scheduler's decisions. A grant to a request that has been waiting is first
// an offer, which lapses unless its waiter shows that it is awake.

/// Something has closed, so what was offered has to be decided again.
void take_back_offers(Core& core);
void accept_offer(Core& core, Ticket& ticket);
void pause_waiter(Core& core, Ticket& ticket);
/// A stopped waiter must not keep others off the devices that it protects.
void pause_stopped_protectors(Core& core);
void lapse_offers(Core& core);
void run_scheduler(Core& core, LeaseId parent);
[[nodiscard]] Time deadline_of_offers(const Core& core);

}  // namespace berth
