#pragma once

#include "broker/host.hpp"
#include "protocol/messages.hpp"

namespace berth {

struct Core;

// The messages that concern health, bookings, events, the gate and on-demand commands.

Result<> handle(Core& core, const Client& client, const SetDevice& change);
Result<> handle(Core& core, const Client& client, const Watch& watch);
Result<> handle(Core& core, const Client& client, const GetGate& request);
Result<> handle(Core& core, const Client& client, const SetGate& change);
Result<> handle(Core& core, const Client& client, Book& order);
Result<> handle(Core& core, const Client& client, const StartFeed& request);
Result<> handle(Core& core, const Client& client, const Feed& feed);
Result<> handle(Core& core, const Client& client, const Freed& freed);

}  // namespace berth
