#pragma once

#include "scheduler/state.hpp"

namespace berth {

/// Enters leases and claims in the ledgers, the quotas and the users' turns, and keeps those three in step.
/// It decides nothing.
class Bookkeeper {
 public:
  explicit Bookkeeper(SchedulerState& state) : state_(state) {}

  /// An empty lease, to be filled in and passed to open_accounts().
  PlacedLease& new_lease(LeaseId id);
  void open_accounts(PlacedLease& lease, std::uint64_t admission);
  void restore(PlacedLease lease, std::uint64_t admission);
  /// The caller closes its accounts. The result is valid until the next lease is made or taken.
  const PlacedLease& take_lease(LeaseId id);
  void revoke(LeaseId id);
  void resize(LeaseId id, Size size, Time now);
  void note_ready(LeaseId id);
  void count_all_in(Quotas quotas);

  /// Keeps the memory for a waiter until the jobs that make way for it have gone.
  void add_claim(LeaseId id, std::vector<Hold> holds, Time now);
  void drop_claim(LeaseId id);
  /// Takes a waiter out of the queue, with its claim and its protection.
  Request withdraw(LeaseId id);

 private:
  void count_in_quota(PlacedLease& lease);

  SchedulerState& state_;
};

}  // namespace berth
