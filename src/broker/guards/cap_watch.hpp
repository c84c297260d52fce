#pragma once

#include "broker/leases/holding.hpp"

namespace berth {

struct Core;

// These functions follow what the keepers of capped jobs report, and tell them which of their processes use
// a GPU.

void have_caps_checked(Core& core);
void on_cap_report(Core& core, Holding& holding, const CapReport& report);
/// As views show it.
[[nodiscard]] CapState cap_state_of(const LeaseRecord& lease, Time now);

}  // namespace berth
