#include "broker/waiting/booking_choice.hpp"

#include "base/text.hpp"
#include "broker/board/shadows.hpp"
#include "broker/core.hpp"
#include "os/local_time.hpp"

namespace berth {
namespace {

using std::chrono::milliseconds;

Bytes booked_on(const BookingRecord& booking, const std::string& device) {
  const auto found = std::ranges::find(booking.devices, device, &GrantedDevice::id);
  return found == booking.devices.end() ? 0 : found->bytes;
}

}  // namespace

std::string describe(const BookingRecord& booking) {
  return formatted("{} ({}), from {} to {}", format_lease_id(booking.id), booking.name,
                   local_time_with_zone(booking.starts_ms), local_time_with_zone(booking.ends_ms));
}

std::vector<std::vector<const BookingRecord*>> BookingChoice::overlaps_of(
    const BookingRecord& booking) const {
  std::vector<std::vector<const BookingRecord*>> overlaps;
  for (const BookingRecord& beginning : core_.bookings.records) {
    const std::int64_t time_ms = std::max(beginning.starts_ms, booking.starts_ms);
    if (time_ms >= std::min(beginning.ends_ms, booking.ends_ms)) continue;
    auto& holding = overlaps.emplace_back();
    for (const BookingRecord& other : core_.bookings.records) {
      if (other.id != booking.id && other.starts_ms <= time_ms && time_ms < other.ends_ms)
        holding.push_back(&other);
    }
  }
  return overlaps;
}

const BookingRecord* BookingChoice::clash_on(DeviceSlot slot, Bytes bytes,
                                             const BookingRecord& booking) const {
  for (const auto& holding : overlaps_of(booking)) {
    Bytes total = bytes;
    for (const BookingRecord* other : holding) {
      const Bytes its_bytes = booked_on(*other, core_.devices[slot].info.id);
      total += its_bytes;
      const bool is_too_much = total > core_.scheduler.ledgers()[slot].ceiling();
      if (its_bytes > 0 && (booking.exclusive || other->exclusive || is_too_much)) return other;
    }
  }
  return nullptr;
}

std::vector<std::string> BookingChoice::delays_on(DeviceSlot slot, Bytes bytes,
                                                  const BookingRecord& booking) const {
  const Ledger& ledger = core_.scheduler.ledgers()[slot];
  const Time now = core_.now;
  const Time starts = now + milliseconds(booking.starts_ms - core_.wall_clock_ms(now));
  std::vector<std::string> delays;
  Bytes staying = 0;
  for (const Ledger::Account& account : ledger.accounts()) {
    const bool is_owners = !booking.is_maintenance && account.terms.uid == booking.uid;
    if (account.is_claim || account.terms.preemptible || is_owners) continue;
    // A program can hold its lease for longer than it said.
    if (!outlasts(account, std::max(starts, now)) && account.expected_end > now) continue;
    staying += account.terms.exclusive ? ledger.ceiling() : account.charge();
    // Of another broker's booking, this broker's users need to hear only what they could mend.
    if (is_elsewhere(booking.id) && is_elsewhere(account.lease)) continue;
    delays.push_back(
        formatted("{} ({}) may delay it, as it holds {} of {} and {}", name_of(core_, account.lease),
                  format_lease_id(account.lease), format_bytes(account.charge()), ledger.name(),
                  outlasts(account, kNever - Duration(1)) ? "has no time limit" : "may still run then"));
  }
  if (staying + bytes <= ledger.ceiling()) delays.clear();
  return delays;
}

Result<std::vector<std::string>> BookingChoice::choose(BookingRecord& booking, const Acquire& request) const {
  const auto selection = core_.devices.select(request);
  if (!selection) return fail(selection.error());
  const Scheduler& scheduler = core_.scheduler;
  Request as_request{.terms = request.terms, .device_count = request.gpus, .allowed = selection->allowed};
  as_request.terms.uid = booking.uid;
  if (auto possible = booking.is_maintenance ? Result<>() : scheduler.check(as_request); !possible)
    return fail(std::move(possible.error()));

  // The best is one that is in order and that nothing delays.
  using Rank = std::tuple<bool, bool, std::ptrdiff_t, DeviceSlot, Bytes>;
  std::vector<Rank> free;
  const BookingRecord* clash = nullptr;
  for (DeviceSlot slot = 0; slot < core_.devices.size(); ++slot) {
    const Ledger& ledger = scheduler.ledgers()[slot];
    // An exclusive booking keeps all of the device from others, and is counted so.
    const Size size = booking.exclusive ? Size() : request.terms.size;
    const Bytes bytes = size.unit == Size::Unit::bytes
                            ? size.amount
                            : std::max<Bytes>(part_of(ledger.ceiling(), size.amount), 1);
    if (!selection->allowed[slot] || slot == kRamSlot ||
        (bytes > ledger.ceiling() && !booking.is_maintenance))
      continue;
    if (const BookingRecord* other = clash_on(slot, bytes, booking)) {
      clash = other;
      continue;
    }
    free.emplace_back(ledger.state() != DeviceState::open, !delays_on(slot, bytes, booking).empty(),
                      std::ranges::find(selection->preferred, slot) - selection->preferred.begin(), slot,
                      bytes);
  }
  const size_t wanted = booking.is_maintenance ? selection->allowed.count() : request.gpus;
  if (free.size() < wanted) {
    if (clash == nullptr)
      return fail(ErrorCode::no_device,
                  "too few devices can be read just now to book one; see `berth status`");
    return fail(ErrorCode::busy, "it clashes with the booking {}; choose another time{}", describe(*clash),
                booking.is_maintenance ? ", or cancel that one" : " or device, or less memory");
  }
  std::ranges::sort(free);
  std::vector<std::string> delays;
  for (const auto& [is_closed, is_delayed, preference, slot, bytes] : std::span(free).first(wanted)) {
    booking.devices.push_back(core_.devices.describe({slot, bytes}));
    const Ledger& ledger = scheduler.ledgers()[slot];
    std::ranges::move(delays_on(slot, bytes, booking), std::back_inserter(delays));
    if (is_closed && !booking.is_maintenance)
      delays.push_back(formatted("{} is {} just now", ledger.name(), to_string(ledger.state())));
  }
  return check_quota(booking).map([&] { return std::move(delays); });
}

Result<> BookingChoice::check_quota(const BookingRecord& booking) const {
  if (booking.is_maintenance) return {};
  const Quota& quota = core_.config.quotas.of(booking.uid);
  for (auto holding : overlaps_of(booking)) {
    holding.push_back(&booking);
    Bytes bytes = 0;
    std::set<std::string> devices;
    for (const BookingRecord* one : holding) {
      if (one->uid != booking.uid || one->is_maintenance) continue;
      for (const GrantedDevice& device : one->devices) {
        bytes += device.bytes;
        devices.insert(device.id);
      }
    }
    if (bytes <= quota.vram && devices.size() <= quota.gpus) continue;
    return fail(ErrorCode::never_fits,
                "together with the other bookings at that time it would be {} on {} GPU(s), which is over "
                "the quota; book less, or another time",
                format_bytes(bytes), devices.size());
  }
  return {};
}

Result<> BookingChoice::check_limits(const BookingRecord& booking, std::int64_t now_ms) const {
  if (milliseconds(booking.starts_ms - now_ms) > core_.config.max_booking_ahead) {
    return fail(
        ErrorCode::denied,
        "{} is further ahead than this site's max_booking_ahead, {}; book it later, or ask an administrator",
        local_time_with_zone(booking.starts_ms), format_duration(core_.config.max_booking_ahead));
  }
  Duration total = milliseconds(booking.ends_ms - booking.starts_ms);
  for (const BookingRecord& other : core_.bookings.records) {
    if (other.uid == booking.uid && !other.is_maintenance && !is_elsewhere(other.id))
      total += milliseconds(other.ends_ms - std::max(other.starts_ms, now_ms));
  }
  if (total <= core_.config.max_booking) return {};
  return fail(ErrorCode::denied,
              "your bookings would come to {}, which is over this site's max_booking of {}; book less, or "
              "release one",
              format_duration(total), format_duration(core_.config.max_booking));
}

Result<> BookingChoice::check_still_free(const BookingRecord& booking) const {
  for (const GrantedDevice& device : booking.devices) {
    if (const BookingRecord* clash = clash_on(*core_.devices.slot_with_id(device.id), device.bytes, booking))
      return fail(ErrorCode::busy, "it clashes with the booking {}; choose another time", describe(*clash));
  }
  return {};
}

}  // namespace berth
