#pragma once

#include <map>

#include "broker/leases/holding.hpp"
#include "broker/readings/device_table.hpp"

namespace berth {

struct Core;

/// What is remembered between readings, to trace the processes in a device's snapshot to leases.
struct Attribution {
  struct Origin {
    ProcessId id;
    LeaseId lease = 0;
    std::optional<Uid> uid;
    std::string name;
    bool is_self_test = false;
  };
  struct Cache {
    std::uint64_t generation = 0;
    std::map<pid_t, Origin> origins;
    bool is_served_by_mps = false;
    /// When the driver first listed each of its pids.
    std::map<pid_t, Time> first_listed;
  };

  /// By device: its processes at the last reading.
  std::map<DeviceSlot, Cache> caches;
  /// By device: the pid that the driver has been seen to give for every process.
  std::map<DeviceSlot, pid_t> stand_in_pids;
  /// The containers' supervisors by mark, and when they were last looked for.
  std::multimap<Token, pid_t> supervisors;
  Time supervisors_found = kLongAgo;
};

/// Also notes each lease's use and members, and lists the device's foreign holders.
[[nodiscard]] Reading trace(Core& core, DeviceSlot slot, const Snapshot& snapshot, Device& device);
/// After trace(), for a reading that was asked for loads: notes the load of each lease on the device.
void note_loads(Core& core, DeviceSlot slot, const Snapshot& snapshot, Device& device);
/// The process trees of the leases on a device.
[[nodiscard]] std::vector<JobTree> trees_on(Core& core, const Ledger& ledger);
[[nodiscard]] JobTree tree_of(Core& core, const Holding& holding, Bytes reserved);
/// The innermost lease that a process runs under, proved by ancestry or by mark and uid. Null if none.
[[nodiscard]] Holding* lease_of(Core& core, const Process& process);

}  // namespace berth
