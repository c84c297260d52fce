#pragma once

#include "broker/host.hpp"
#include "protocol/messages.hpp"

namespace berth {

struct Core;

Result<> handle(Core& core, const Client& client, const Lengthen& order);

}  // namespace berth
