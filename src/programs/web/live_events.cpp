#include "programs/web/live_events.hpp"

#include <set>

#include "base/text.hpp"
#include "os/clock.hpp"
#include "programs/web/address.hpp"
#include "protocol/fields.hpp"
#include "protocol/lines.hpp"
#include "ui/console.hpp"
#include "ui/status_view.hpp"

namespace berth {
// The field lists of what only the page reads.
void fields(auto& field, Slice& slice) {
  field("lease", slice.lease == 0 ? "" : format_lease_id(slice.lease))("used", slice.used)("unused",
                                                                                           slice.unused);
}
void fields(auto& field, Phrase& phrase) { field("text", phrase.text)("tone", phrase.tone); }
void fields(auto& field, DeviceView& view) { field("state", view.state)("pressure", view.pressure); }
void fields(auto& field, LeaseView& view) { field("state", view.state); }

namespace {

SharedText event_text(std::string_view name, std::string_view json) {
  return shared_text(formatted("event: {}\ndata: {}\n\n", name, json));
}

using UserNames = std::map<std::string, std::string>;

void add_owners(UserNames& users, const auto& owned) {
  for (const auto& each : owned) {
    if (const auto [entry, is_new] = users.try_emplace(std::to_string(each.uid)); is_new)
      entry->second = user_name(each.uid);
  }
}

std::vector<std::uint64_t> as_row(const Timeline::Point& point) {
  const auto step = static_cast<std::uint64_t>(point.step);
  if (!point.memory) return {step, point.marks};
  return {step, point.marks, point.memory->foreign, point.memory->used, point.memory->unused};
}

std::string timeline_json(const Timeline& timeline, Time now, size_t most_points) {
  std::map<std::string, std::vector<std::vector<std::uint64_t>>> devices;
  for (const std::string& device : timeline.devices()) {
    const Timeline::Points& all = timeline.of(device);
    auto& rows = devices[device];
    for (size_t index = less(all.size(), most_points); index < all.size(); ++index)
      rows.push_back(as_row(all[index]));
  }
  const std::int64_t step = timeline.step_at(now);
  return json_object([&](FieldWriter& field) {
    field("step_ms", timeline.step())("length", timeline.length())("step", step);
    field("time_ms", wall_clock_ms(Time(timeline.step() * step)))("devices", devices);
  });
}

}  // namespace

SharedText status_event(const Result<Status>& status) {
  if (!status) return event_text("gone", to_json(status.error()));
  UserNames users;
  add_owners(users, status->leases);
  add_owners(users, status->waiting);
  std::map<std::string, std::vector<Slice>> slices;
  std::map<std::string, DeviceView> devices;
  std::map<std::string, LeaseView> leases;
  std::map<std::string, std::string> wanted;
  for (const DeviceStatus& device : status->devices) {
    slices[device.id] = slices_of(device, status->leases);
    devices[device.id] = view_of(device);
  }
  for (const LeaseStatus& lease : status->leases) leases[format_lease_id(lease.id)] = view_of(lease, *status);
  for (const WaiterStatus& waiter : status->waiting) wanted[format_lease_id(waiter.id)] = size_wanted(waiter);
  std::vector<std::string> bookings;
  for (const BookingStatus& booking : status->bookings) bookings.push_back(view_of(booking, *status).line);
  return event_text("status", json_object([&](FieldWriter& field) {
                      field("host", host_name())("time_ms", wall_clock_ms(monotonic_now()))("users", users)(
                          "slices", slices);
                      field("booking_lines", bookings)("device_views", devices)("lease_views", leases)(
                          "sizes_wanted", wanted)("status", *status);
                    }));
}

SharedText finished_event(const std::vector<EndedLease>& leases) {
  UserNames users;
  add_owners(users, leases);
  return event_text("finished",
                    json_object([&](FieldWriter& field) { field("users", users)("leases", leases); }));
}

SharedText whole_timeline_event(const Timeline& timeline, Time now) {
  return event_text("timeline", timeline_json(timeline, now, static_cast<size_t>(timeline.length())));
}

SharedText latest_points_event(const Timeline& timeline, Time now) {
  return event_text("points", timeline_json(timeline, now, 1));
}

}  // namespace berth
