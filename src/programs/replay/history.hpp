#pragma once

#include "programs/replay/workload.hpp"
#include "protocol/status.hpp"

namespace berth::replay {

/// What this machine has run, and on what.
struct History {
  Workload workload;
  /// The capacities of its GPUs or, if it has none, of its pools.
  std::vector<Bytes> cards;
};

[[nodiscard]] Result<History> to_history(const std::vector<EndedLease>& leases,
                                         const std::vector<DeviceStatus>& devices);
/// From the broker.
[[nodiscard]] Result<History> fetch_history();

}  // namespace berth::replay
