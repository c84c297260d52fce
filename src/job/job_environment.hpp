#pragma once

#include "client/lease_variables.hpp"
#include "os/environment.hpp"
#include "protocol/messages.hpp"

namespace berth {

/// How a job is told its GPUs. Automatic is indices, unless one could mean another card.
enum class VisibleAs : std::uint8_t { automatic, index, uuid };

/// What must change in `current` for a process to stay within its lease. docs/reference/environment.md lists
/// the variables. `cap_folder` is set if the lease has a cap.
[[nodiscard]] Variables lease_variables(const Environment& current, const Granted& granted,
                                        VisibleAs visible_as,
                                        const std::optional<std::string>& cap_folder = {});
/// Why the job's NVIDIA cards are named by UUID although nobody asked for that. Empty if they are not.
[[nodiscard]] std::optional<std::string> why_uuids(const Granted& granted, VisibleAs visible_as);

}  // namespace berth
