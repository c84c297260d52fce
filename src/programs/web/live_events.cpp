#include "programs/web/live_events.hpp"

#include <unistd.h>

#include <map>

#include "base/text.hpp"
#include "os/clock.hpp"
#include "protocol/fields.hpp"
#include "protocol/lines.hpp"
#include "ui/address.hpp"
#include "ui/console.hpp"
#include "ui/queue_view.hpp"
#include "ui/usage_view.hpp"

namespace berth {
// The field lists of what only the page reads.
void fields(auto& field, Slice& slice) {
  field("lease", slice.lease == 0 ? "" : format_lease_id(slice.lease))("used", slice.used)("unused",
                                                                                           slice.unused);
}
void fields(auto& field, Phrase& phrase) { field("text", phrase.text)("tone", phrase.tone); }
void fields(auto& field, DeviceView& view) {
  field("state", view.state)("pressure", view.pressure)("load", view.load);
}
void fields(auto& field, LeaseView& view) { field("state", view.state); }
void fields(auto& field, QueueRow& row) {
  field("id", LeaseName{row.id})("place", row.place)("name", row.name)("uid", row.uid)("jobs", row.jobs);
  field("wants", row.wants)("priority", row.priority)("waited_ms", row.waited)("why", row.why);
  field("total", row.total)("ended", row.ended)("counts", row.counts)("group", row.group)("failed",
                                                                                          row.failed);
  field("range", row.range ? format_jobs(*row.range) : "")("queue", row.queue)("ended_ms", row.ended_ms);
}
void fields(auto& field, QueueView& view) {
  field("rows", view.rows)("waiting", view.waiting)("held", view.held)("unlisted", view.unlisted);
}
void fields(auto& field, BookingView& view) {
  field("devices", view.devices)("size", view.size)("starts", view.starts)("ends", view.ends);
}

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

std::vector<std::int64_t> as_row(const Timeline::Point& point) {
  std::vector<std::int64_t> row{point.step, point.marks};
  if (!point.memory) return row;
  for (const Bytes bytes : {point.memory->foreign, point.memory->used, point.memory->unused})
    row.push_back(static_cast<std::int64_t>(bytes));
  return row;
}

std::string timeline_json(const Timeline& timeline, Time now, size_t most_points) {
  std::map<std::string, std::vector<std::vector<std::int64_t>>> devices;
  // By device, and then by step.
  std::map<std::string, std::map<std::string, std::string>> causes;
  for (const std::string& device : timeline.devices()) {
    const Timeline::Points& all = timeline.of(device);
    auto& rows = devices[device];
    for (size_t index = less(all.size(), most_points); index < all.size(); ++index) {
      rows.push_back(as_row(all[index]));
      if (!all[index].cause.empty()) causes[device][std::to_string(all[index].step)] = all[index].cause;
    }
  }
  const std::int64_t step = timeline.step_at(now);
  return json_object([&](FieldWriter& field) {
    field("step_ms", timeline.step())("length", timeline.length())("step", step);
    field("time_ms", wall_clock_ms(Time(timeline.step() * step)))("devices", devices)("causes", causes);
  });
}

}  // namespace

SharedText status_event(const Result<Status>& status, std::uint32_t own_queue) {
  if (!status) return event_text("gone", to_json(status.error()));
  UserNames users;
  add_owners(users, status->leases);
  QueueView queue = queue_of(*status);
  add_owners(users, queue.rows);
  const std::vector<QueueRow> ended = ended_work_of(*status);
  add_owners(users, ended);
  add_owners(users, status->bookings);
  add_owners(users, status->servers);
  std::vector<Phrase> servers(status->servers.size());
  std::ranges::transform(status->servers, servers.begin(),
                         [](const ServerStatus& server) { return state_of(server); });
  std::map<std::string, std::vector<Slice>> slices;
  std::map<std::string, DeviceView> devices;
  std::map<std::string, std::string> kept;
  std::map<std::string, LeaseView> leases;
  std::map<std::string, BookingView> bookings;
  for (const DeviceStatus& device : status->devices) {
    slices[device.id] = slices_of(device, status->leases);
    devices[device.id] = view_of(device);
    kept[device.id] = what_keeps_the_rest(device, *status);
    for (const ForeignHolder& holder : device.foreign) {
      if (holder.uid) users[std::to_string(*holder.uid)] = user_name(*holder.uid);
    }
  }
  for (const LeaseStatus& lease : status->leases) leases[format_lease_id(lease.id)] = view_of(lease, *status);
  for (const BookingStatus& booking : status->bookings)
    bookings[format_lease_id(booking.id)] = view_of(booking, *status);
  // The queue's rows say all that the page needs of these.
  Status rest = *status;
  rest.waiting.clear();
  rest.submitted.clear();
  rest.ended.clear();
  return event_text("status", json_object([&](FieldWriter& field) {
                      field("host", host_name())("time_ms", wall_clock_ms(monotonic_now()))("users", users);
                      field("slices", slices)("device_views", devices)("kept", kept)("lease_views", leases);
                      field("ended", ended)("own_uid", geteuid())("own_queue", own_queue);
                      field("server_states", servers);
                      field("booking_views", bookings)("queue", queue)("caps", caps_and_preemptions(*status))(
                          "status", rest);
                    }));
}

SharedText visitor_event(bool is_owner) {
  return event_text("visitor", json_object([&](FieldWriter& field) { field("is_owner", is_owner); }));
}

SharedText faults_event(const std::vector<DeviceFault>& faults) {
  // The first fault may be the one that fenced the card, so the page gets more than it lists.
  constexpr size_t kFaultsPerDevice = 20;
  std::map<std::string, std::vector<DeviceFault>> by_device;
  for (const DeviceFault& fault : faults) {
    std::vector<DeviceFault>& last = by_device[fault.device];
    if (last.size() == kFaultsPerDevice) last.erase(last.begin());
    last.push_back(fault);
  }
  return event_text("faults", json_object([&](FieldWriter& field) { field("devices", by_device); }));
}

SharedText finished_event(const std::vector<EndedLease>& leases) {
  UserNames users;
  add_owners(users, leases);
  std::vector<Phrase> outcomes(leases.size());
  std::ranges::transform(leases, outcomes.begin(), outcome_of);
  return event_text("finished", json_object([&](FieldWriter& field) {
                      field("users", users)("leases", leases)("outcomes", outcomes);
                    }));
}

SharedText usage_event(std::vector<UsageRow> rows) {
  name_the_keys(rows, UsageKey::user);
  std::vector<std::vector<std::string>> cells(rows.size());
  std::ranges::transform(rows, cells.begin(), usage_cells);
  return event_text("usage", json_object([&](FieldWriter& field) { field("rows", cells); }));
}

SharedText whole_timeline_event(const Timeline& timeline, Time now) {
  return event_text("timeline", timeline_json(timeline, now, static_cast<size_t>(timeline.length())));
}

SharedText latest_points_event(const Timeline& timeline, Time now) {
  return event_text("points", timeline_json(timeline, now, 1));
}

}  // namespace berth
