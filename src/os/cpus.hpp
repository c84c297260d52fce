#pragma once

#include <cstdint>

namespace berth {

/// The host's cores that are online.
[[nodiscard]] std::uint32_t host_cpus();
/// How many of them this process can keep busy, within its affinity and the quotas of its cgroups.
[[nodiscard]] std::uint32_t usable_cpus();

}  // namespace berth
