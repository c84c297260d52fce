#pragma once

#include <functional>
#include <optional>
#include <set>
#include <span>

#include "scheduler/ledger.hpp"

namespace berth {

/// Something that has agreed to give up its memory on a device when a waiter needs it.
struct Candidate {
  /// Zero for a foreign server.
  LeaseId lease = 0;
  /// These two are for a foreign server: its name as the waiter gave it, and what it holds. For a lease, the
  /// scheduler fills in `bytes` from its ledger.
  std::string process;
  Bytes bytes = 0;
};

/// Lists those on the device that may be asked for that waiter's sake.
using FindCandidates = std::function<std::vector<Candidate>(LeaseId waiter, DeviceSlot device)>;

/// What the scheduler has to know of servers that can unload, which is cheaper than a preemption. Either
/// function may be empty.
struct Unloading {
  FindCandidates find_candidates;
  /// True while nobody is to be preempted for this waiter yet, as when a server is unloading for it.
  std::function<bool(LeaseId waiter)> is_pending;
};

struct Eviction {
  LeaseId waiter = 0;
  /// Together they free enough for the waiter to start. On each device the largest comes first.
  std::vector<Candidate> chosen;
};

/// Takes the devices that lack least, and on each the fewest candidates. Empty unless that lets the request
/// start.
[[nodiscard]] std::optional<Eviction> plan_eviction(const Request& request, std::vector<Hold> shortfalls,
                                                    std::span<const Ledger> ledgers,
                                                    const FindCandidates& find_candidates);

/// The fewest of `may_end` whose end lets the request start on some of `devices`. Empty if their end would
/// not, or is not needed.
[[nodiscard]] std::set<LeaseId> plan_ending(const Request& request, const DeviceSet& devices,
                                            std::span<const Ledger> ledgers,
                                            const std::set<LeaseId>& may_end);

}  // namespace berth
