#pragma once

#include <map>
#include <set>

#include "protocol/messages.hpp"
#include "scheduler/booking.hpp"

namespace berth {

struct Core;

/// The bookings go by the wall clock, and the scheduler is told of them in its own time.
struct Bookings {
  /// The earliest comes first.
  std::vector<BookingRecord> records;
  /// The same, as the scheduler was last told of them.
  std::vector<Booking> as_scheduled;
  std::set<LeaseId> begun;
  /// For each booking whose owner has been told of a delay: whether it was near by then.
  std::map<LeaseId, bool> told_of_delay;
  /// When the scheduler was last told: the monotonic time of the start of 1970, and how many devices there
  /// were.
  std::optional<std::pair<Time, size_t>> told;

  [[nodiscard]] const BookingRecord* find(LeaseId id) const {
    const auto found = std::ranges::find(records, id, &BookingRecord::id);
    return found == records.end() ? nullptr : &*found;
  }
};

struct BookingClash {
  const BookingRecord* record = nullptr;
  Time starts;
};

void restore_bookings(Core& core, std::vector<BookingRecord> stored);

/// Null unless the device is drained for maintenance now.
[[nodiscard]] const BookingRecord* maintenance_of(const Core& core, DeviceSlot slot);
/// It is safe to repeat with the same token.
[[nodiscard]] Result<Booked> book(Core& core, const Book& order, Uid asker, bool is_administrator);
[[nodiscard]] Result<> cancel_booking(Core& core, LeaseId id);
/// The first booking of another user that a reservation would be in the way of, if it were renewed.
[[nodiscard]] std::optional<BookingClash> first_booking_to_need(const Core& core, LeaseId reservation);
/// A line for each booking that the leases which are held now may delay.
[[nodiscard]] std::vector<std::string> warn_of_delays(const Core& core);
/// Publishes that a booking may be delayed: when that is first so, and again when the booking is near.
void tell_of_delays(Core& core);
/// Call it before the scheduler runs.
void follow_bookings(Core& core);
[[nodiscard]] Time deadline_of_bookings(const Core& core);

/// Puts another broker's bookings in the place of those that it had.
void replace_bookings_elsewhere(Core& core, const std::set<LeaseId>& old, std::vector<BookingRecord> records);

}  // namespace berth
