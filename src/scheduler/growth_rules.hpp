#pragma once

#include <optional>
#include <set>

#include "scheduler/state.hpp"

namespace berth {

/// How far a running job may go beyond its lease. Unlike a request, it does not take turns: only memory that
/// is held stands in its way, and a waiter never does.
class GrowthRules {
 public:
  /// The rules leave out the leases and claims in `gone`.
  GrowthRules(const SchedulerState& state, std::set<LeaseId> gone) : state_(state), gone_(std::move(gone)) {}

  /// What the device holds for others than this lease: their leases and claims, and their bookings that have
  /// begun. It is kMaxBytes if one of those has the device to itself.
  [[nodiscard]] Bytes held_for_others(LeaseId id, DeviceSlot device, Time now) const;
  /// The most that the lease may hold of the device without taking any of that. With nobody to harm, it is
  /// kMaxBytes, and the driver decides.
  [[nodiscard]] Bytes most_for(LeaseId id, DeviceSlot device, Time now) const;
  /// Whether the lease itself could be made that large, within the capacity of its devices and its user's
  /// quota.
  [[nodiscard]] bool could_reserve(LeaseId id, Bytes bytes, Time now) const;
  /// The leases that would make way for it, or are doing so already.
  [[nodiscard]] std::set<LeaseId> making_way_for(LeaseId id) const;

 private:
  const SchedulerState& state_;
  std::set<LeaseId> gone_;
};

}  // namespace berth
