#pragma once

#include "broker/leases/holding.hpp"

namespace berth {

struct Core;

// These functions follow each device's use against its usable memory and each lease's against its size, and
// act on overruns.

[[nodiscard]] Pressure pressure_on(const Core& core, DeviceSlot slot);
void check_pressure(Core& core, DeviceSlot slot, Time began);

}  // namespace berth
