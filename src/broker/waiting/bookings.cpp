#include "broker/waiting/bookings.hpp"

#include "base/text.hpp"
#include "broker/core.hpp"
#include "broker/events.hpp"
#include "broker/waiting/booking_choice.hpp"
#include "broker/waiting/grants.hpp"

namespace berth {
namespace {

using std::chrono::milliseconds;
constexpr std::ptrdiff_t kMaxBookings = 256;
constexpr std::ptrdiff_t kMaxBookingsPerUser = 32;
// The wall clock has been set, or the host has slept, if it moves by more than this against the other.
constexpr Duration kClockTolerance = milliseconds(100);

void publish_booking(Core& core, const BookingRecord& booking, std::string_view state,
                     std::string_view what) {
  if (is_elsewhere(booking.id)) return;
  publish(core, {.kind = EventKind::booking,
                 .message = formatted("the {} {}, {}", booking.is_maintenance ? "maintenance" : "booking",
                                      describe(booking), what),
                 .device = booking.devices.at(0).id,
                 .lease = booking.id,
                 .name = booking.name,
                 .uid = booking.uid,
                 .to = std::string(state),
                 .budget_bytes = booking.devices.at(0).bytes});
}

// Empty if nothing may delay it.
std::string why_delayed(const Core& core, const BookingRecord& booking) {
  const BookingChoice choice(core);
  for (DeviceSlot slot = 0; slot < core.devices.size(); ++slot) {
    const auto device = std::ranges::find(booking.devices, core.devices[slot].info.id, &GrantedDevice::id);
    if (device == booking.devices.end()) continue;
    const std::vector<std::string> delays = choice.delays_on(slot, device->bytes, booking);
    if (delays.size() == 1) return delays[0];
    if (!delays.empty()) return formatted("{}; so may {} more", delays[0], delays.size() - 1);
  }
  return "";
}

// `zero` is the start of 1970.
void tell_scheduler(Core& core, Time zero) {
  core.bookings.as_scheduled.clear();
  for (const BookingRecord& record : core.bookings.records) {
    Booking& booking = core.bookings.as_scheduled.emplace_back(
        Booking{record.id,
                record.is_maintenance ? std::nullopt : std::optional(record.uid),
                {},
                record.exclusive,
                zero + milliseconds(record.starts_ms),
                zero + milliseconds(record.ends_ms)});
    for (DeviceSlot slot = 0; slot < core.devices.size(); ++slot) {
      const auto device = std::ranges::find(record.devices, core.devices[slot].info.id, &GrantedDevice::id);
      if (device != record.devices.end()) booking.holds.push_back({slot, device->bytes});
    }
  }
  core.scheduler.set_bookings(core.bookings.as_scheduled);
}

}  // namespace

const BookingRecord* maintenance_of(const Core& core, DeviceSlot slot) {
  const auto found = std::ranges::find_if(core.bookings.records, [&](const BookingRecord& booking) {
    return booking.is_maintenance && core.bookings.begun.contains(booking.id) &&
           std::ranges::count(booking.devices, core.devices[slot].info.id, &GrantedDevice::id) > 0;
  });
  return found == core.bookings.records.end() ? nullptr : &*found;
}

Result<Booked> book(Core& core, const Book& order, Uid asker, bool is_administrator) {
  const Acquire& request = order.request;
  const Uid owner = order.uid.value_or(asker);
  if (!is_administrator && (order.is_maintenance || owner != asker)) {
    return fail(ErrorCode::denied, "only an administrator may {}; ask one",
                order.is_maintenance ? "drain a device" : "book for another user");
  }
  if (owner != asker && core.self.paths.scope != Paths::Scope::system && core.self.uid != 0)
    return fail(ErrorCode::denied,
                "the other brokers would not honour a booking for another user; let that user make it");
  for (const BookingRecord& made : core.bookings.records) {
    if (made.token == request.token && made.token != 0 && made.uid == owner) return Booked{made};
  }
  const std::int64_t now_ms = core.wall_clock_ms(core.now);
  if (order.length < milliseconds(1) || order.length > kMaxDuration ||
      order.starts_ms > now_ms + kMaxDuration / milliseconds(1))
    return fail(ErrorCode::invalid, "a booking cannot last for {}, or begin so late; give a time like 2h",
                format_duration(order.length));
  if (request.ram_bytes > 0)
    return fail(ErrorCode::invalid, "host memory cannot be booked; leave --ram out, and give it to the jobs");
  const auto is_own = [](const BookingRecord& booking) { return !is_elsewhere(booking.id); };
  if (std::ranges::count_if(core.bookings.records, is_own) >= kMaxBookings ||
      (!is_administrator &&
       std::ranges::count(core.bookings.records, owner, &BookingRecord::uid) >= kMaxBookingsPerUser)) {
    return fail(ErrorCode::queue_full, "there can be {} bookings, and {} for each user; release one",
                kMaxBookings, kMaxBookingsPerUser);
  }
  BookingRecord booking{0,
                        request.token,
                        request.name,
                        owner,
                        {},
                        request.terms.exclusive || order.is_maintenance,
                        order.is_maintenance,
                        std::max(order.starts_ms, now_ms)};
  booking.ends_ms = booking.starts_ms + order.length / milliseconds(1);
  const BookingChoice choice(core);
  auto notices = (is_administrator ? Result<>() : choice.check_limits(booking, now_ms)).and_then([&] {
    return choice.choose(booking, request);
  });
  if (!notices) return fail(std::move(notices.error()));
  booking.id = core.leases.new_id();
  if (auto stored = core.store.save_booking(booking); !stored) return fail(std::move(stored.error()));
  core.bookings.records.insert(
      std::ranges::upper_bound(core.bookings.records, booking.starts_ms, {}, &BookingRecord::starts_ms),
      booking);
  core.bookings.told.reset();
  publish_booking(core, booking, "made", "has been made");
  return Booked{std::move(booking), std::move(*notices)};
}

Result<> cancel_booking(Core& core, LeaseId id) {
  return core.store.erase_booking(id).map([&] {
    publish_booking(core, *core.bookings.find(id), "cancelled", "has been cancelled");
    std::erase_if(core.bookings.records, [&](const BookingRecord& booking) { return booking.id == id; });
    core.bookings.begun.erase(id);
    core.bookings.told.reset();
  });
}

std::optional<BookingClash> first_booking_to_need(const Core& core, LeaseId reservation) {
  const Scheduler& scheduler = core.scheduler;
  const Time ends = std::max(core.leases.all().at(reservation).expires(), core.now);
  const Booking* booking = first_booking_to_need(*scheduler.lease(reservation), core.bookings.as_scheduled,
                                                 scheduler.ledgers(), ends);
  const BookingRecord* record = booking == nullptr ? nullptr : core.bookings.find(booking->id);
  return record == nullptr ? std::nullopt : std::optional(BookingClash{record, booking->starts});
}

std::vector<std::string> warn_of_delays(const Core& core) {
  std::vector<std::string> lines;
  for (const BookingRecord& booking : core.bookings.records) {
    if (const std::string why = why_delayed(core, booking); !why.empty())
      lines.push_back(
          formatted("the booking {} ({}) is at risk: {}", format_lease_id(booking.id), booking.name, why));
  }
  return lines;
}

void tell_of_delays(Core& core) {
  std::erase_if(core.bookings.told_of_delay,
                [&](const auto& told) { return core.bookings.find(told.first) == nullptr; });
  for (const BookingRecord& booking : core.bookings.records) {
    const bool is_near = milliseconds(booking.starts_ms - core.wall_clock_ms(core.now)) <=
                         lead_time_of(milliseconds(booking.ends_ms - booking.starts_ms));
    if (const auto told = core.bookings.told_of_delay.find(booking.id);
        told != core.bookings.told_of_delay.end() && (told->second || !is_near))
      continue;
    const std::string why = why_delayed(core, booking);
    if (why.empty()) continue;
    core.bookings.told_of_delay[booking.id] = is_near;
    publish_booking(core, booking, "at_risk", "is at risk: " + why);
  }
}

void follow_bookings(Core& core) {
  if (core.bookings.records.empty() && core.bookings.told) return;
  const std::int64_t now_ms = core.wall_clock_ms(core.now);
  std::erase_if(core.bookings.records, [&](const BookingRecord& booking) {
    if (booking.starts_ms <= now_ms && core.bookings.begun.insert(booking.id).second) {
      publish_booking(core, booking, "begun", "has begun");
      core.bookings.told.reset();
    }
    if (now_ms < booking.ends_ms) return false;
    if (auto erased = is_elsewhere(booking.id) ? Result<>() : core.store.erase_booking(booking.id); !erased)
      core.out.log(erased.error().message);
    publish_booking(core, booking, "ended", "has ended");
    core.bookings.begun.erase(booking.id);
    core.bookings.told.reset();
    return true;
  });
  const Time zero = core.now - milliseconds(now_ms);
  if (core.bookings.told && core.bookings.told->second == core.devices.size() &&
      std::chrono::abs(core.bookings.told->first - zero) < kClockTolerance)
    return;
  core.bookings.told = {zero, core.devices.size()};
  tell_scheduler(core, zero);
}

Time deadline_of_bookings(const Core& core) {
  Time next = kNever;
  for (const BookingRecord& booking : core.bookings.records) {
    const std::int64_t time_ms =
        core.bookings.begun.contains(booking.id) ? booking.ends_ms : booking.starts_ms;
    next = std::min(next, core.now + milliseconds(time_ms - core.wall_clock_ms(core.now) + 1));
  }
  return next;
}

void restore_bookings(Core& core, std::vector<BookingRecord> stored) {
  std::ranges::stable_sort(stored, {}, &BookingRecord::starts_ms);
  for (const BookingRecord& booking : stored) {
    core.leases.reserve_id(booking.id);
    if (booking.starts_ms <= core.wall_clock_ms(core.now)) core.bookings.begun.insert(booking.id);
  }
  core.bookings.records = std::move(stored);
}

void replace_bookings_elsewhere(Core& core, const std::set<LeaseId>& old,
                                std::vector<BookingRecord> records) {
  std::erase_if(core.bookings.records,
                [&](const BookingRecord& booking) { return old.contains(booking.id); });
  std::ranges::move(records, std::back_inserter(core.bookings.records));
  std::ranges::stable_sort(core.bookings.records, {}, &BookingRecord::starts_ms);
  for (const LeaseId id : old) core.bookings.begun.erase(id);
  core.bookings.told.reset();
  core.has_news = true;
  // An offer may be of the memory that has just been booked.
  take_back_offers(core);
}

}  // namespace berth
