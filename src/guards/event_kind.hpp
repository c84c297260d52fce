#pragma once

#include <array>
#include <string_view>

namespace berth {

constexpr auto kEventKinds = std::to_array<std::string_view>(
    {"granted", "released", "pressure", "overrun", "fault", "fenced", "drained", "resumed", "unreachable",
     "reachable", "gate", "on_demand", "regrowth"});

}  // namespace berth
