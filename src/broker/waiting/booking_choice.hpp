#pragma once

#include "protocol/messages.hpp"

namespace berth {

struct Core;

/// Chooses the devices of a new booking, or says why there can be none. It changes nothing.
class BookingChoice {
 public:
  explicit BookingChoice(const Core& core) : core_(core) {}

  /// Fills in `booking.devices`, and returns a line for each lease that may delay it.
  [[nodiscard]] Result<std::vector<std::string>> choose(BookingRecord& booking, const Acquire& request) const;
  /// For a booking that has just been made: another broker may have made one at the same moment.
  [[nodiscard]] Result<> check_still_free(const BookingRecord& booking) const;
  /// What only an administrator may exceed: max_booking and max_booking_ahead.
  [[nodiscard]] Result<> check_limits(const BookingRecord& booking, std::int64_t now_ms) const;
  /// A line for each lease that may keep the booking from having `bytes` of the device.
  [[nodiscard]] std::vector<std::string> delays_on(DeviceSlot slot, Bytes bytes,
                                                   const BookingRecord& booking) const;

 private:
  [[nodiscard]] Result<> check_quota(const BookingRecord& booking) const;
  /// Null if `bytes` more can be booked on the device for all of that booking's time.
  [[nodiscard]] const BookingRecord* clash_on(DeviceSlot slot, Bytes bytes,
                                              const BookingRecord& booking) const;
  /// For each time at which the bookings that overlap this one change: those that hold then.
  [[nodiscard]] std::vector<std::vector<const BookingRecord*>> overlaps_of(
      const BookingRecord& booking) const;

  const Core& core_;
};

/// "L7 (demo), from 2027-01-05 14:00 CET to 2027-01-05 16:00 CET"
[[nodiscard]] std::string describe(const BookingRecord& booking);

}  // namespace berth
