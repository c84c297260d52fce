#pragma once

#include "broker/host.hpp"
#include "protocol/messages.hpp"

namespace berth {

struct Core;

// The messages about leases, from their holders and from others.

Result<> handle(Core& core, const Client& client, const Started& started);
Result<> handle(Core& core, const Client& client, const Ready& ready);
Result<> handle(Core& core, const Client& client, const Lingering& lingering);
Result<> handle(Core& core, const Client& client, const Finish& finish);
Result<> handle(Core& core, const Client& client, Attach& attach);
Result<> handle(Core& core, const Client& client, const CapReport& report);
Result<> handle(Core& core, const Client& client, const Preempt& order);
Result<> handle(Core& core, const Client& client, const StandIn& stand_in);
Result<> handle(Core& core, const Client& client, const Release& order);
Result<> handle(Core& core, const Client& client, const Renew& renew);
Result<> handle(Core& core, const Client& client, const Cancel& cancel);

}  // namespace berth
