#pragma once

#include "scheduler/state.hpp"

namespace berth {

/// What a lease may have of a device if it is still there when a booking begins.
struct BookedLimit {
  /// From now. It is zero for a booking that has begun.
  Duration begins_in{};
  /// In the lane's unit.
  std::uint64_t amount = 0;
  LeaseId booking = 0;
  /// All that is booked on the device then, against this lane.
  Bytes booked = 0;

  [[nodiscard]] bool allows(std::uint64_t wanted, Duration time_limit) const {
    return wanted <= amount || time_limit <= begins_in;
  }
};

/// Keeps requests off the memory that is booked for others.
class BookingRules {
 public:
  explicit BookingRules(const SchedulerState& state) : state_(state) {}

  /// One for each booking of the device that the lane must leave room for.
  [[nodiscard]] std::vector<BookedLimit> limits_on(DeviceSlot device, const Lane::Key& key, Time now) const;
  /// The most that is booked against a request of the lane at any time within `time_limit`.
  [[nodiscard]] Bytes booked_within(DeviceSlot device, const Lane::Key& key, Duration time_limit,
                                    Time now) const;
  /// Whether bookings would leave it room once the leases that are not lasting have ended.
  [[nodiscard]] bool leave_room_in_the_end(DeviceSlot device, const Lane::Key& key, std::uint64_t amount,
                                           Duration time_limit, Time now) const;
  /// What the user has booked there for now, and does not use yet.
  [[nodiscard]] Bytes left_of_own(DeviceSlot device, const Lane::Key& key, Time now) const;
  /// What would have to leave the device for all that is booked at `time` to be free. Each owner's own leases
  /// count as part of their booking.
  [[nodiscard]] Bytes lacking_at(DeviceSlot device, const Ledger& ledger, Time time) const;

 private:
  const SchedulerState& state_;
};

[[nodiscard]] inline bool outlasts(const Ledger::Account& account, Time time) {
  return std::min(after(account.started, account.terms.time_limit), account.expected_end) > time;
}

}  // namespace berth
