#pragma once

#include "scheduler/priority_rules.hpp"

namespace berth {

/// What one device offers to one lane.
struct Room {
  DeviceSlot device;
  std::uint64_t any;
  /// For a request whose time limit is within `window`.
  std::uint64_t brief;
  Duration window;
  std::vector<BookedLimit> booked;

  [[nodiscard]] bool fits(std::uint64_t amount, Duration time_limit) const {
    return (amount <= any || (amount <= brief && time_limit <= window)) &&
           in_the_way(amount, time_limit) == 0;
  }
  /// The booking that keeps such a request off, or zero.
  [[nodiscard]] LeaseId in_the_way(std::uint64_t amount, Duration time_limit) const {
    for (const BookedLimit& limit : booked) {
      if (!limit.allows(amount, time_limit)) return limit.booking;
    }
    return 0;
  }
};

/// How much of a device a request may have now, once its reading, its bookings, any protection and its user's
/// priorities are allowed for.
class RoomRules {
 public:
  explicit RoomRules(const SchedulerState& state) : state_(state) {}

  [[nodiscard]] Room room_on(DeviceSlot device, const Lane::Key& key, LeaseId asker, Time now) const;
  /// For a person: the room that a new request of the lane would have if the last reading still held.
  [[nodiscard]] Room room_at_last_reading(DeviceSlot device, const Lane::Key& key, Time now) const;
  /// The longest time limit with which the lane can have its host memory now; empty if it cannot at all.
  [[nodiscard]] std::optional<Duration> longest_with_ram(const Lane::Key& key, const Request* asker,
                                                         Time now) const;

 private:
  /// `free` is what the device's ledger alone would allow.
  [[nodiscard]] Room room_within(std::uint64_t free, DeviceSlot device, const Lane::Key& key, LeaseId asker,
                                 Time now) const;
  [[nodiscard]] Room beside_protection(std::uint64_t free, DeviceSlot device, const Lane::Key& key,
                                       LeaseId asker, Time now) const;

  const SchedulerState& state_;
  Precedence precedence_{state_};
  BookingRules bookings_{state_};
};

}  // namespace berth
