#pragma once

#include <set>

#include "scheduler/booking_rules.hpp"
#include "scheduler/victims.hpp"

namespace berth {

/// A lease that is to make way, and the waiter or booking that it makes way for.
struct Preemption {
  LeaseId victim = 0;
  LeaseId for_whom = 0;
};

/// Chooses the jobs that make way for a waiter or a booking. It changes nothing.
class Preemptor {
 public:
  struct Plan {
    std::vector<Hold> holds;
    /// It can be empty, if those that are leaving already free enough.
    std::set<LeaseId> victims;
  };

  explicit Preemptor(const SchedulerState& state) : state_(state) {}

  /// `devices` are those on which the request would fit if all made way that can. Of those it takes the ones
  /// that cost the fewest jobs, and then the least work. Empty if the quota leaves too few of them.
  [[nodiscard]] std::optional<Plan> plan(const Request& request, DeviceSet devices,
                                         const Allowance& allowance, Time now) const;
  /// Whether the request will have room on these devices once those have gone that are leaving already.
  [[nodiscard]] bool needs_nobody_else(const Request& request, const std::vector<Hold>& holds) const;

  /// The leases whose grace has to begin now, if the bookings are to find their memory free.
  [[nodiscard]] std::vector<Preemption> due_for_bookings(Time now) const;
  /// When that list can next grow, or a booking begins or ends.
  [[nodiscard]] Time next_booking_time(Time now) const;

 private:
  [[nodiscard]] Ledger without(const Ledger& ledger, const std::set<LeaseId>& victims) const;
  [[nodiscard]] bool has_room(const Request& request, DeviceSlot device,
                              const std::set<LeaseId>& victims) const;
  [[nodiscard]] bool has_room_everywhere(const Request& request, const Plan& plan) const;
  [[nodiscard]] std::vector<Victim> victims_on(const Request& request, DeviceSlot device,
                                               const std::set<LeaseId>& chosen, Time now) const;
  [[nodiscard]] Victim as_victim(const Ledger::Account& account, Time now) const;
  [[nodiscard]] Terms terms_on(const Request& request, DeviceSlot device) const;
  [[nodiscard]] const Lane::Key& key_of(const Request& request) const {
    return state_.queue.find(request.id)->lane->key();
  }

  const SchedulerState& state_;
};

}  // namespace berth
