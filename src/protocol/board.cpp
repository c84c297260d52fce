#include "protocol/board.hpp"

#include <algorithm>
#include <set>

#include "protocol/fields.hpp"

namespace berth {

void fields(auto& field, WayOffer& offer) {
  field("way", offer.way)("takes_ms", offer.takes)("last_used_ns", offer.last_used);
}

void fields(auto& field, BoardHold& hold) {
  field("device", hold.device)("bytes", ByteCount{hold.bytes})("grown", ByteCount{hold.grown})(
      "used", ByteCount{hold.used});
}

void fields(auto& field, BoardLease& lease) {
  fields(field("id", lease.id)("uid", lease.terms.uid), lease.terms);
  field("priority", lease.priority)("holds", lease.holds)("ram", lease.ram)("arrived_ns", lease.arrived);
  field("started_ns", lease.started)("course", lease.course)("offer", lease.offer)("yielded", lease.yielded);
  field("processes", lease.processes)("token", lease.token)("lasts_until_ns", lease.lasts_until);
  field("appetite", lease.appetite);
}

void fields(auto& field, BoardWaiter& waiter) {
  fields(field("id", waiter.id)("uid", waiter.terms.uid), waiter.terms);
  field("priority", waiter.priority)("gpus", waiter.gpus)("devices", waiter.devices);
  field("protected", waiter.is_protected)("ram_bytes", ByteCount{waiter.ram_bytes})("arrived_ns",
                                                                                    waiter.arrived);
  field("set_back_ms", waiter.set_back);
}

void fields(auto& field, BoardAsk& ask) {
  field("broker", ask.broker)("lease", ask.lease)("way", ask.way)("claim", ask.claim);
}

void fields(auto& field, BoardBooking& booking) {
  field("id", booking.id)("uid", booking.uid)("holds", booking.holds)("exclusive", booking.exclusive);
  field("starts_ms", booking.starts_ms)("ends_ms", booking.ends_ms);
}

void fields(auto& field, BoardEntry& entry) {
  field("format", entry.format)("boot", entry.boot)("pid_namespace", entry.pid_namespace)("broker",
                                                                                          entry.broker);
  field("written_ns", entry.written)("leases", entry.leases)("waiters", entry.waiters);
  field("waiting_count", entry.waiting_count)("asks", entry.asks)("bookings", entry.bookings);
}

namespace {

constexpr size_t kMaxEntryBookings = 256;
// No host stays up for this long, and sums of such times cannot overflow.
constexpr Duration kLatestTime = 4 * kMaxDuration;

bool is_in_range(Time time) { return time >= Time() && time.time_since_epoch() <= kLatestTime; }

bool is_in_range(Duration length) { return length >= Duration() && length <= kMaxDuration; }

bool is_in_range(const Terms& terms, int priority) {
  return (terms.time_limit == kForever || is_in_range(terms.time_limit)) &&
         is_in_range(terms.preempt_grace) && priority >= -kMaxPriority && priority <= kMaxPriority;
}

bool names_each_device_once(const std::vector<BoardHold>& holds) {
  std::set<std::string_view> devices;
  return holds.size() <= kMaxDevices && std::ranges::all_of(holds, [&](const BoardHold& hold) {
           return hold.bytes > 0 && devices.insert(hold.device).second;
         });
}

bool is_sound(const BoardEntry& entry) {
  std::set<LeaseId> ids;
  const auto is_good_lease = [&](const BoardLease& lease) {
    const auto is_pid = [](ProcessId process) { return process.pid > 0; };
    return ids.insert(lease.id).second && is_in_range(lease.terms, lease.priority) &&
           names_each_device_once(lease.holds) && is_in_range(lease.arrived) && is_in_range(lease.started) &&
           is_in_range(lease.lasts_until) && is_in_range(lease.offer.value_or(WayOffer()).takes) &&
           is_in_range(lease.offer.value_or(WayOffer()).last_used) &&
           lease.processes.size() <= kMaxEntryProcesses && std::ranges::all_of(lease.processes, is_pid);
  };
  const auto is_good_waiter = [&](const BoardWaiter& waiter) {
    return ids.insert(waiter.id).second && is_in_range(waiter.terms, waiter.priority) &&
           is_in_range(waiter.arrived) && is_in_range(waiter.set_back) && waiter.gpus > 0 &&
           waiter.gpus <= kMaxDevices && waiter.devices.size() <= kMaxDevices;
  };
  const auto is_good_booking = [&](const BoardBooking& booking) {
    constexpr std::int64_t kYear2200Ms = 7'258'118'400'000;
    return ids.insert(booking.id).second && names_each_device_once(booking.holds) && booking.starts_ms >= 0 &&
           booking.starts_ms < booking.ends_ms && booking.ends_ms < kYear2200Ms &&
           booking.ends_ms - booking.starts_ms <= kMaxDuration / std::chrono::milliseconds(1);
  };
  return is_in_range(entry.written) && entry.broker.pid >= 0 && entry.waiting_count <= UINT32_MAX &&
         std::ranges::all_of(entry.leases, is_good_lease) &&
         std::ranges::all_of(entry.waiters, is_good_waiter) &&
         std::ranges::all_of(entry.bookings, is_good_booking);
}

}  // namespace

std::string encode_entry(const BoardEntry& entry) { return encode_as(Format::json, entry, true); }

Result<BoardEntry> parse_entry(std::string_view text) {
  if (text.size() > kMaxEntryBytes)
    return fail(ErrorCode::invalid, "is over {}", format_bytes(kMaxEntryBytes));
  auto entry = decode_as<BoardEntry>(Format::json, text);
  if (!entry) return fail(ErrorCode::invalid, "is not one that berth writes");
  if (entry->format != kBoardFormat)
    return fail(ErrorCode::invalid, "is of format {}, and this berth reads only format {}", entry->format,
                kBoardFormat);
  if (entry->leases.size() > kMaxEntryLeases + kMaxDevices || entry->waiters.size() > kMaxEntryWaiters ||
      entry->asks.size() > kMaxEntryLeases || entry->bookings.size() > kMaxEntryBookings)
    return fail(ErrorCode::invalid, "has too many leases, waiters or bookings");
  if (!is_sound(*entry)) return fail(ErrorCode::invalid, "has a size, a time or an id that cannot be");
  return std::move(*entry);
}

}  // namespace berth
