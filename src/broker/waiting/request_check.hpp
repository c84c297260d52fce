#pragma once

#include "config/config.hpp"
#include "os/paths.hpp"
#include "protocol/messages.hpp"

namespace berth {

[[nodiscard]] Result<> check_priority(int priority);
/// Refuses a request that is out of bounds, and fills in what the site or its kind of holder decides.
[[nodiscard]] Result<> check_request(Acquire& request, const Config& config, Paths::Scope scope);

}  // namespace berth
