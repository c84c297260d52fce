#include "ui/timeline.hpp"

#include <utility>

namespace berth {
namespace {

unsigned marks_of(const DeviceStatus& device, const GateReport& gate) {
  unsigned marks = gate.enabled && gate.in_use ? Timeline::gate_closed : 0;
  if (device.state == DeviceState::fenced) marks |= Timeline::fenced;
  if (device.state == DeviceState::drained) marks |= Timeline::drained;
  if (device.state == DeviceState::unreachable) marks |= Timeline::unreachable;
  return marks;
}

std::pair<Bytes, Bytes> fullness(const Memory& memory) {
  return {memory.used + memory.foreign, memory.unused};
}

}  // namespace

void Timeline::record(const Status& status, Time now) {
  const std::int64_t step = step_at(now);
  for (const DeviceStatus& device : status.devices) {
    Track& track = tracks_[device.id];
    if (track.points.empty() || track.points.back().step != step) track.points.push_back({step});
    Point& point = track.points.back();
    point.marks |= marks_of(device, status.gate);
    if (std::exchange(track.has_new_fault, false)) point.marks |= fault;
    const auto memory = memory_of(device);
    if (memory && (!point.memory || fullness(*memory) >= fullness(*point.memory))) point.memory = memory;
  }
  for (auto& [id, track] : tracks_) {
    while (!track.points.empty() && track.points.front().step <= step - length_) track.points.pop_front();
  }
  std::erase_if(tracks_, [](const auto& entry) { return entry.second.points.empty(); });
}

void Timeline::note_fault(const std::optional<std::string>& device) {
  for (auto& [id, track] : tracks_) {
    if (!device || id == *device) track.has_new_fault = true;
  }
}

std::vector<std::string> Timeline::devices() const {
  std::vector<std::string> ids;
  for (const auto& [id, track] : tracks_) ids.push_back(id);
  return ids;
}

const Timeline::Points& Timeline::of(const std::string& device) const {
  static const Points none;
  const auto track = tracks_.find(device);
  return track == tracks_.end() ? none : track->second.points;
}

}  // namespace berth
