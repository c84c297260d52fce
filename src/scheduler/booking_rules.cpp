#include "scheduler/booking_rules.hpp"

#include <algorithm>

namespace berth {
namespace {

/// What a device will hold at one time.
class Forecast {
 public:
  void add_booking(std::optional<Uid> owner, Bytes bytes, bool has_begun) {
    booked_ = std::min(booked_ + bytes, kMaxBytes);
    if (owner && has_begun) unused_[*owner] += bytes;
  }
  /// A lease of a user whose booking has begun lies inside that booking, as far as it fits there.
  void add_lease(Uid uid, Bytes charge) {
    const auto own = unused_.find(uid);
    const Bytes inside = own == unused_.end() ? 0 : std::min(own->second, charge);
    if (inside > 0) own->second -= inside;
    outside_ += charge - inside;
  }
  [[nodiscard]] Bytes booked() const { return booked_; }
  [[nodiscard]] Bytes outside() const { return outside_; }

 private:
  Bytes booked_ = 0;
  Bytes outside_ = 0;
  std::map<Uid, Bytes, std::less<>> unused_;
};

bool is_own_and_begun(const Booking& booking, const Lane::Key& key, Time now) {
  return booking.owner == key.uid && booking.covers(now);
}

}  // namespace

std::vector<BookedLimit> BookingRules::limits_on(DeviceSlot device, const Lane::Key& key, Time now) const {
  std::vector<BookedLimit> limits;
  for (const Booking& booking : state_.bookings) {
    const Time time = std::max(booking.starts, now);
    if (booking.bytes_on(device) == 0 || booking.ends <= now || is_own_and_begun(booking, key, now)) continue;
    // A preemptible job makes way for a booking, so it is kept off only when it would soon be told to.
    if (key.preemptible && (time - now > state_.policy.max_preempt_grace || booking.owner == key.uid))
      continue;
    Forecast forecast;
    for (const Booking& other : state_.bookings) {
      if (other.covers(time) && !is_own_and_begun(other, key, now))
        forecast.add_booking(other.owner, other.bytes_on(device), other.covers(now));
    }
    const Ledger& ledger = state_.ledgers_for(key)[device];
    for (const Ledger::Account& account : ledger.accounts()) {
      const bool makes_way_by_then = account.terms.preemptible && !key.preemptible && time > now;
      if (!makes_way_by_then && (time == now || outlasts(account, time)))
        forecast.add_lease(account.terms.uid, account.charge());
    }
    const Bytes spare = key.exclusive ? 0 : less(ledger.for_leases(), forecast.booked() + forecast.outside());
    limits.push_back({time - now,
                      key.unit == Size::Unit::bytes || spare == 0 ? spare : share_of(ledger.whole(), spare),
                      booking.id, forecast.booked()});
  }
  return limits;
}

Bytes BookingRules::booked_within(DeviceSlot device, const Lane::Key& key, Duration time_limit,
                                  Time now) const {
  Bytes most = 0;
  for (const BookedLimit& limit : limits_on(device, key, now)) {
    if (time_limit > limit.begins_in) most = std::max(most, limit.booked);
  }
  return most;
}

bool BookingRules::leave_room_in_the_end(DeviceSlot device, const Lane::Key& key, std::uint64_t amount,
                                         Duration time_limit, Time now) const {
  const Bytes booked = booked_within(device, key, time_limit, now);
  if (booked == 0) return true;
  const Ledger& ledger = state_.cleared_for(key)[device];
  return !key.exclusive && ledger.bytes_for({key.unit, amount}) + booked <=
                               ledger.eventually_available(state_.policy.protect_horizon, now);
}

Bytes BookingRules::left_of_own(DeviceSlot device, const Lane::Key& key, Time now) const {
  Bytes left = 0;
  for (const Booking& booking : state_.bookings) {
    if (is_own_and_begun(booking, key, now)) left += booking.bytes_on(device);
  }
  if (left == 0) return 0;
  for (const Ledger::Account& account : state_.ledgers_for(key)[device].accounts()) {
    if (account.terms.uid == key.uid) left = less(left, account.charge());
  }
  return left;
}

Bytes BookingRules::lacking_at(DeviceSlot device, const Ledger& ledger, Time time) const {
  Forecast forecast;
  for (const Booking& booking : state_.bookings) {
    if (booking.covers(time)) forecast.add_booking(booking.owner, booking.bytes_on(device), true);
  }
  for (const Ledger::Account& account : ledger.accounts()) {
    if (outlasts(account, time)) forecast.add_lease(account.terms.uid, account.charge());
  }
  return less(forecast.outside(), less(ledger.for_leases(), forecast.booked()));
}

}  // namespace berth
