#pragma once

#include <map>

#include "protocol/device_point.hpp"
#include "protocol/messages.hpp"

namespace berth {

/// The start of the record's step that has this time. Both are since 1970.
[[nodiscard]] std::int64_t start_of_step(std::int64_t time_ms);

/// What has been seen of the devices since the history last took it, as a point for each device and step.
class DayNotes {
 public:
  void note(const DeviceStatus& device, const GateReport& gate, std::int64_t time_ms);
  void note_fault(const std::string& device, const std::string& cause, std::int64_t time_ms);
  [[nodiscard]] bool empty() const { return points_.empty(); }
  [[nodiscard]] DayReply take();

 private:
  [[nodiscard]] DayPoint& point_of(const std::string& device, std::int64_t time_ms);

  std::map<std::pair<std::int64_t, std::string>, DayPoint> points_;
  std::vector<DeviceFault> faults_;
  /// The faults of the latest step that had any, which outrank what a device's state says in that step.
  std::map<std::string, std::int64_t> fault_steps_;
};

}  // namespace berth
