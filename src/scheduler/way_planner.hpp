#pragma once

#include <optional>
#include <set>
#include <vector>

#include "scheduler/state.hpp"
#include "scheduler/victims.hpp"

namespace berth {

/// A lease or a foreign offer, and how it is to make way.
struct Giver {
  Way way = Way::preempt;
  LeaseId id = 0;

  auto operator<=>(const Giver&) const = default;  // NOLINT(modernize-use-nullptr): clang-tidy 14 errs
};

struct MakingWay {
  Giver giver;
  /// A waiter or a booking.
  LeaseId for_whom = 0;
};

/// Chooses who makes way for a waiter or a booking, and how. It changes nothing.
class WayPlanner {
 public:
  struct Plan {
    std::vector<Hold> holds;
    /// It can be empty, if those that are making way already free enough.
    std::set<Giver> givers;
  };

  WayPlanner(const SchedulerState& state, Time now) : state_(state), now_(now) {}

  /// `devices` are those on which the request would fit if all made way that can. Of those it takes the ones
  /// that need the fewest givers of the dearest way, then of the next, and then lose the least work. Empty if
  /// the quota leaves too few of them, or the waiter would give up before the memory is free.
  [[nodiscard]] std::optional<Plan> plan(const Request& request, DeviceSet devices,
                                         const Allowance& allowance) const;
  /// Whether the request will have room on these devices with the help of those that are making way already.
  [[nodiscard]] bool needs_nobody_else(const Request& request, const std::vector<Hold>& holds) const {
    return has_room_everywhere(request, {holds, {}});
  }

  /// The leases whose grace has to begin now, if the bookings are to find their memory free.
  [[nodiscard]] std::vector<MakingWay> due_for_bookings() const;
  /// When that list can next grow, or a booking begins or ends.
  [[nodiscard]] Time next_booking_time() const;

 private:
  /// The ledger once the givers have made way, and with them those that were doing so already.
  [[nodiscard]] Ledger without(const Ledger& ledger, DeviceSlot device, const std::set<Giver>& givers) const;
  [[nodiscard]] bool has_room(const Request& request, DeviceSlot device, const std::set<Giver>& givers) const;
  [[nodiscard]] bool has_room_everywhere(const Request& request, const Plan& plan) const;
  [[nodiscard]] std::set<Giver> willing_on(const Request& request, DeviceSlot device) const;
  /// Adds to `chosen` those that the request needs on the device.
  void choose_on(const Request& request, DeviceSlot device, std::set<Giver>& chosen) const;
  [[nodiscard]] double work_lost_with(LeaseId id) const;
  [[nodiscard]] Terms terms_on(const Request& request, DeviceSlot device) const;
  [[nodiscard]] const Lane::Key& key_of(const Request& request) const {
    return state_.queue.find(request.id)->lane->key();
  }

  const SchedulerState& state_;
  Time now_;
};

}  // namespace berth
