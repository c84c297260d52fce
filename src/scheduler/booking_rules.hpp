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
  /// The lane's planned_length, the booking's lead time, and the policy's default_time_limit.
  Duration planned_length = kForever;
  Duration lead_time{};
  Duration default_time_limit = kForever;

  /// Whether a request of the lane that starts now is taken to be still there when the booking begins.
  [[nodiscard]] bool is_reached(Duration time_limit) const {
    if (planned_length != kForever) return planned_length > begins_in;
    return (time_limit < default_time_limit ? time_limit : std::min(time_limit, lead_time)) > begins_in;
  }
  [[nodiscard]] bool allows(std::uint64_t wanted, Duration time_limit) const {
    return wanted <= amount || !is_reached(time_limit);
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
  /// Whether the lane grows a lease of the device that will have ended by then.
  [[nodiscard]] bool ends_before(const Lane::Key& key, DeviceSlot device, Time time) const;

  const SchedulerState& state_;
};

/// Of the bookings of others that the lease would be in the way of if it stayed on after `ends`,
/// the one that begins first. Null if there is none.
[[nodiscard]] const Booking* first_booking_to_need(const PlacedLease& lease,
                                                   const std::vector<Booking>& bookings,
                                                   std::span<const Ledger> ledgers, Time ends);

[[nodiscard]] inline bool outlasts(const Ledger::Account& account, Time time) {
  return std::min(after(account.started, account.terms.time_limit), account.expected_end) > time;
}

}  // namespace berth
