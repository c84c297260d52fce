#pragma once

#include "programs/doctor/checks.hpp"
#include "protocol/status.hpp"

namespace berth {

void check_gate(const Site& site, const GateReport& gate, const Chart& chart);
/// As much as the config says.
void check_gate_without_broker(const Site& site, const Chart& chart);

}  // namespace berth
