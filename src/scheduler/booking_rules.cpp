#include "scheduler/booking_rules.hpp"

#include <algorithm>

namespace berth {
namespace {

/// What a device will hold at one time.
class Forecast {
 public:
  void add_booking(std::optional<Uid> owner, Bytes bytes) {
    booked_ = std::min(booked_ + bytes, kMaxBytes);
    if (owner) unused_[*owner] += bytes;
  }
  /// A lease of a user who has a booking then lies inside that booking, as far as it fits there.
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

/// Begins a forecast with what is booked then for anyone but `user`.
Forecast booked_for_others(const std::vector<Booking>& bookings, Uid user, DeviceSlot device, Time time) {
  Forecast forecast;
  for (const Booking& booking : bookings) {
    if (booking.covers(time) && booking.owner != user)
      forecast.add_booking(booking.owner, booking.bytes_on(device));
  }
  return forecast;
}

}  // namespace

bool BookingRules::ends_before(const Lane::Key& key, DeviceSlot device, Time time) const {
  const Ledger::Account* growing =
      key.alone == 0 ? nullptr : state_.ledgers[device].account(state_.queue.find(key.alone)->request.grows);
  return growing != nullptr && !outlasts(*growing, time);
}

std::vector<BookedLimit> BookingRules::limits_on(DeviceSlot device, const Lane::Key& key, Time now) const {
  std::vector<BookedLimit> limits;
  for (const Booking& booking : state_.bookings) {
    const Time time = std::max(booking.starts, now);
    if (booking.bytes_on(device) == 0 || booking.ends <= now || booking.owner == key.uid) continue;
    if (time > now && ends_before(key, device, time)) continue;
    // A preemptible job makes way for a booking, so it is kept off only when it would soon be told to.
    if (key.preemptible && time - now > state_.policy.max_preempt_grace) continue;
    Forecast forecast = booked_for_others(state_.bookings, key.uid, device, time);
    const Ledger& ledger = state_.ledgers_for(key)[device];
    for (const Ledger::Account& account : ledger.accounts()) {
      const bool makes_way_by_then = account.terms.preemptible && !key.preemptible && time > now;
      if (!makes_way_by_then && (time == now || outlasts(account, time)))
        forecast.add_lease(account.terms.uid, account.charge());
    }
    const Bytes spare = key.exclusive ? 0 : less(ledger.for_leases(), forecast.booked() + forecast.outside());
    limits.push_back({time - now,
                      key.unit == Size::Unit::bytes || spare == 0 ? spare : share_of(ledger.whole(), spare),
                      booking.id, forecast.booked(), key.planned_length,
                      lead_time_of(booking.ends - booking.starts), state_.policy.default_time_limit});
  }
  return limits;
}

Bytes BookingRules::booked_within(DeviceSlot device, const Lane::Key& key, Duration time_limit,
                                  Time now) const {
  Bytes most = 0;
  for (const BookedLimit& limit : limits_on(device, key, now)) {
    if (limit.is_reached(time_limit)) most = std::max(most, limit.booked);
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
    if (booking.owner == key.uid && booking.covers(now)) left += booking.bytes_on(device);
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
    if (booking.covers(time)) forecast.add_booking(booking.owner, booking.bytes_on(device));
  }
  for (const Ledger::Account& account : ledger.accounts()) {
    if (outlasts(account, time)) forecast.add_lease(account.terms.uid, account.charge());
  }
  return less(forecast.outside(), less(ledger.for_leases(), forecast.booked()));
}

const Booking* first_booking_to_need(const PlacedLease& lease, const std::vector<Booking>& bookings,
                                     std::span<const Ledger> ledgers, Time ends) {
  const Booking* first = nullptr;
  for (const Hold& hold : lease.holds) {
    const Ledger& ledger = ledgers[hold.device];
    for (const Booking& booking : bookings) {
      const Time time = std::max(booking.starts, ends);
      if (booking.bytes_on(hold.device) == 0 || !booking.covers(time) || booking.owner == lease.terms.uid)
        continue;
      Forecast forecast = booked_for_others(bookings, lease.terms.uid, hold.device, time);
      for (const Ledger::Account& account : ledger.accounts()) {
        if (account.lease == lease.id || (!account.terms.preemptible && outlasts(account, time)))
          forecast.add_lease(account.terms.uid, account.charge());
      }
      const bool clashes = lease.terms.exclusive || forecast.booked() + forecast.outside() > ledger.ceiling();
      if (clashes && (first == nullptr || booking.starts < first->starts)) first = &booking;
    }
  }
  return first;
}

}  // namespace berth
