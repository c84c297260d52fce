#include "programs/web/live_events.hpp"

#include <set>

#include "base/text.hpp"
#include "os/clock.hpp"
#include "programs/web/address.hpp"
#include "programs/web/json.hpp"
#include "protocol/codec.hpp"
#include "ui/console.hpp"

namespace berth {
namespace {

SharedText event_text(std::string_view name, std::string_view json) {
  return shared_text(formatted("event: {}\ndata: {}\n\n", name, json));
}

std::string users_json(const std::set<Uid>& uids) {
  std::vector<std::string> members;
  members.reserve(uids.size());
  for (const Uid uid : uids) members.push_back(formatted("\"{}\":{}", uid, quoted_text(user_name(uid))));
  return '{' + join(members, ",") + '}';
}

std::string slices_json(const Status& status) {
  std::vector<std::string> members;
  for (const DeviceStatus& device : status.devices) {
    std::vector<std::string> slices;
    for (const Slice& slice : slices_of(device, status.leases)) {
      slices.push_back(formatted(R"({{"lease":"{}","used":{},"unused":{}}})",
                                 slice.lease == 0 ? "" : format_lease_id(slice.lease), slice.used,
                                 slice.unused));
    }
    members.push_back(formatted("{}:[{}]", quoted_text(device.id), join(slices, ",")));
  }
  return '{' + join(members, ",") + '}';
}

std::string point_json(const Timeline::Point& point) {
  if (!point.memory) return formatted("[{},{}]", point.step, point.marks);
  return formatted("[{},{},{},{},{}]", point.step, point.marks, point.memory->foreign, point.memory->used,
                   point.memory->unused);
}

std::string timeline_json(const Timeline& timeline, Time now, size_t most_points) {
  std::vector<std::string> members;
  for (const std::string& device : timeline.devices()) {
    const Timeline::Points& all = timeline.of(device);
    std::vector<std::string> points;
    for (size_t index = less(all.size(), most_points); index < all.size(); ++index)
      points.push_back(point_json(all[index]));
    members.push_back(formatted("{}:[{}]", quoted_text(device), join(points, ",")));
  }
  const std::int64_t step = timeline.step_at(now);
  return formatted(R"({{"step_ms":{},"length":{},"step":{},"time_ms":{},"devices":{{{}}}}})",
                   timeline.step() / std::chrono::milliseconds(1), timeline.length(), step,
                   wall_clock_ms(Time(timeline.step() * step)), join(members, ","));
}

}  // namespace

SharedText status_event(const Result<Status>& status) {
  if (!status) return event_text("gone", refusal_json(status.error()));
  std::set<Uid> uids;
  for (const LeaseStatus& lease : status->leases) uids.insert(lease.uid);
  for (const WaiterStatus& waiter : status->waiting) uids.insert(waiter.uid);
  return event_text("status", formatted(R"({{"host":{},"time_ms":{},"users":{},"slices":{},"status":{}}})",
                                        quoted_text(host_name()), wall_clock_ms(monotonic_now()),
                                        users_json(uids), slices_json(*status), to_json(*status)));
}

SharedText finished_event(const std::vector<EndedLease>& leases) {
  std::set<Uid> uids;
  std::vector<std::string> rows;
  for (const EndedLease& lease : leases) {
    uids.insert(lease.uid);
    rows.push_back(to_json(lease));
  }
  return event_text("finished",
                    formatted(R"({{"users":{},"leases":[{}]}})", users_json(uids), join(rows, ",")));
}

SharedText whole_timeline_event(const Timeline& timeline, Time now) {
  return event_text("timeline", timeline_json(timeline, now, static_cast<size_t>(timeline.length())));
}

SharedText latest_points_event(const Timeline& timeline, Time now) {
  return event_text("points", timeline_json(timeline, now, 1));
}

}  // namespace berth
