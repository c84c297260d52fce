#include "broker/readings/day_notes.hpp"

namespace berth {

std::int64_t start_of_step(std::int64_t time_ms) {
  return time_ms - time_ms % (kDayStep / std::chrono::milliseconds(1));
}

DayPoint& DayNotes::point_of(const std::string& device, std::int64_t time_ms) {
  const std::int64_t start_ms = start_of_step(time_ms);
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
  // A broken program can raise the same fault without end.
  constexpr size_t kMaxUntakenFaults = 64;
  const bool is_repeated = (point.marks & DeviceMark::fault) != 0 && point.cause == cause;
  if (!is_repeated && faults_.size() < kMaxUntakenFaults) faults_.push_back({device, time_ms, cause});
  point.marks |= DeviceMark::fault;
  point.cause = cause;
  fault_steps_[device] = point.time_ms;
}

DayReply DayNotes::take() {
  DayReply day{{}, std::exchange(faults_, {})};
  for (auto& [key, point] : std::exchange(points_, {})) day.points.push_back(std::move(point));
  return day;
}

}  // namespace berth
