#pragma once

#include "broker/host.hpp"
#include "protocol/messages.hpp"

namespace berth {

struct Core;

// The messages about requests, up to their grant.

Result<> handle(Core& core, const Client& client, Acquire& request);
Result<> handle(Core& core, const Client& client, const Accept& accept);
Result<> handle(Core& core, const Client& client, const Withdraw& withdraw);
Result<> handle(Core& core, const Client& client, const Query& query);
Result<> handle(Core& core, const Client& client, const Change& change);
Result<> handle(Core& core, const Client& client, CanFree& offer);

}  // namespace berth
