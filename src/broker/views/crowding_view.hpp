#pragma once

#include <string>

#include "scheduler/packing_rules.hpp"

namespace berth {

/// For a person: why a paced request does not start on that device, although its memory is free.
[[nodiscard]] std::string describe(const Crowding& crowding, const std::string& device);

}  // namespace berth
