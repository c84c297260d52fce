#pragma once

#include "scheduler/state.hpp"

namespace berth {

/// Says which promises to others rest on the time at which one lease ends.
class LengtheningRules {
 public:
  LengtheningRules(const SchedulerState& state, LeaseId id) : state_(state), lease_(*state.lease(id)) {}

  /// The booking of another user that needs the lease's memory between the two ends. Null if there is none.
  [[nodiscard]] const Booking* booking_in_the_way(Time old_end, Time new_end) const;
  /// A protection whose waiter was to start by a time between the two ends, and could not beside the lease.
  [[nodiscard]] const Protection* protection_in_the_way(Time old_end, Time new_end) const;
  /// Whether the lease is on the device, and a waiter would lack room there at `time` if the lease were still
  /// on it.
  [[nodiscard]] bool would_keep_out(const Terms& waiter, DeviceSlot device, Time time) const;

 private:
  const SchedulerState& state_;
  const PlacedLease& lease_;
};

}  // namespace berth
