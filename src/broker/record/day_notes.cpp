#include "broker/record/day_notes.hpp"

namespace berth {

DayPoint& DayNotes::point_of(const std::string& device, std::int64_t time_ms) {
  const std::int64_t start_ms = time_ms - time_ms % (kDayStep / std::chrono::milliseconds(1));
  return points_.try_emplace({start_ms, device}, DayPoint{device, start_ms}).first->second;
}

void DayNotes::note(const DeviceStatus& device, const GateReport& gate, std::int64_t time_ms) {
  DayPoint& point = point_of(device.id, time_ms);
  point.marks |= marks_of(device, gate);
  if (device.problem && fault_steps_[device.id] != point.time_ms) point.cause = *device.problem;
  const auto memory = memory_of(device);
  const Memory so_far{point.used_bytes.value_or(0), point.unused_bytes.value_or(0),
                      point.foreign_bytes.value_or(0)};
  if (!memory || !memory->is_as_full_as(so_far)) return;
  point.used_bytes = memory->used;
  point.unused_bytes = memory->unused;
  point.foreign_bytes = memory->foreign;
}

void DayNotes::note_fault(const std::string& device, const std::string& cause, std::int64_t time_ms) {
  DayPoint& point = point_of(device, time_ms);
  point.marks |= DeviceMark::fault;
  point.cause = cause;
  fault_steps_[device] = point.time_ms;
}

std::vector<DayPoint> DayNotes::take() {
  std::vector<DayPoint> points;
  for (auto& [key, point] : std::exchange(points_, {})) points.push_back(std::move(point));
  return points;
}

}  // namespace berth
