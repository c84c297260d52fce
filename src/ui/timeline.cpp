#include "ui/timeline.hpp"

#include <algorithm>
#include <utility>

namespace berth {

void Timeline::Track::add(Point seen) {
  const auto point = std::ranges::lower_bound(points, seen.step, {}, &Point::step);
  if (point == points.end() || point->step != seen.step) {
    points.insert(point, std::move(seen));
    return;
  }
  if (!seen.cause.empty() && (seen.marks & DeviceMark::fault) >= (point->marks & DeviceMark::fault))
    point->cause = std::move(seen.cause);
  point->marks |= seen.marks;
  if (seen.memory && (!point->memory || seen.memory->is_as_full_as(*point->memory)))
    point->memory = seen.memory;
}

void Timeline::forget_old_points(std::int64_t step) {
  for (auto& [id, track] : tracks_) {
    while (!track.points.empty() && track.points.front().step <= step - length_) track.points.pop_front();
  }
  std::erase_if(tracks_, [](const auto& entry) { return entry.second.points.empty(); });
}

void Timeline::record(const Status& status, Time now) {
  for (const DeviceStatus& device : status.devices) {
    Track& track = tracks_[device.id];
    const auto fault = std::exchange(track.new_fault, std::nullopt);
    track.add({step_at(now), memory_of(device),
               marks_of(device, status.gate) | (fault ? DeviceMark::fault : 0),
               fault.value_or(device.problem.value_or(""))});
  }
  forget_old_points(step_at(now));
}

void Timeline::note_fault(const std::optional<std::string>& device, const std::string& cause) {
  for (auto& [id, track] : tracks_) {
    if (!device || id == *device) track.new_fault = cause;
  }
}

void Timeline::note_no_broker(Time now) {
  for (auto& [id, track] : tracks_) track.add({step_at(now), std::nullopt, DeviceMark::no_broker});
  forget_old_points(step_at(now));
}

void Timeline::add_recorded(const std::vector<DayPoint>& points, Time now, std::int64_t now_ms) {
  for (const DayPoint& point : points) {
    // The record's steps and these begin at different moments, so each goes by its middle.
    const Duration ago = std::chrono::milliseconds(now_ms - point.time_ms) - kDayStep / 2;
    Point seen{step_at(now - std::max(ago, Duration())), std::nullopt, point.marks, point.cause};
    if (point.used_bytes)
      seen.memory = {*point.used_bytes, point.unused_bytes.value_or(0), point.foreign_bytes.value_or(0)};
    tracks_[point.device].add(std::move(seen));
  }
  forget_old_points(step_at(now));
}

std::vector<std::string> Timeline::devices() const {
  std::vector<std::string> ids;
  ids.reserve(tracks_.size());
  for (const auto& [id, track] : tracks_) ids.push_back(id);
  return ids;
}

const Timeline::Points& Timeline::of(const std::string& device) const {
  static const Points none;
  const auto track = tracks_.find(device);
  return track == tracks_.end() ? none : track->second.points;
}

}  // namespace berth
