#pragma once

#include <array>

#include "os/environment.hpp"
#include "protocol/messages.hpp"

namespace berth {

/// How a job is told its GPUs. Automatic is indices, unless one could mean another card.
enum class VisibleAs : std::uint8_t { automatic, index, uuid };

/// Where a job finds the port of --port: berth's own name, torch.distributed's, and torchrun's.
inline constexpr std::array<const char*, 3> kPortVariables{"BERTH_PORT", "MASTER_PORT", "PET_MASTER_PORT"};

/// What must change in `current` for a process to stay within its lease. docs/running.md lists the variables.
[[nodiscard]] Variables lease_variables(const Environment& current, const Granted& granted,
                                        VisibleAs visible_as);
/// Why the job's NVIDIA cards are named by UUID although nobody asked for that. Empty if they are not.
[[nodiscard]] std::optional<std::string> why_uuids(const Granted& granted, VisibleAs visible_as);
/// For a process that is not to be part of the lease that this one runs under.
void drop_lease_variables(Environment& environment);

}  // namespace berth
