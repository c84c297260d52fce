#pragma once

#include "client/broker_link.hpp"
#include "os/environment.hpp"

namespace berth::slurm {

/// What slurmd calls this node, else the host's short name.
[[nodiscard]] std::string this_node();
[[nodiscard]] Result<std::string> parse_node_name(std::string_view text);

/// Ends the runner, jobs and broker that are private to an allocation, and removes all but the queue's
/// results.
void clear_allocation(const Paths& paths);

}  // namespace berth::slurm
