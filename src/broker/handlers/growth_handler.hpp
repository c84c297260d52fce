#pragma once

#include "broker/host.hpp"
#include "protocol/messages.hpp"

namespace berth {

struct Core;

// The messages of keepers whose jobs want more than their leases, or have freed that again.

Result<> handle(Core& core, const Client& client, const Grow& question);
Result<> handle(Core& core, const Client& client, const GrowthReport& report);

}  // namespace berth
