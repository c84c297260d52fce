#pragma once

#include "protocol/messages.hpp"

namespace berth {

struct Core;

// These functions put the broker's state into figures, for `status` and the other views.

[[nodiscard]] DeviceStatus device_status(const Core& core, DeviceSlot slot);
[[nodiscard]] Status status_of(Core& core, const GetStatus& question, Uid asker);
[[nodiscard]] BrokerStatus about_broker(const Core& core);

}  // namespace berth
