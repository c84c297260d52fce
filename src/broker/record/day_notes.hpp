#pragma once

#include <map>

#include "protocol/device_point.hpp"

namespace berth {

/// What has been seen of the devices since the history last took it, as a point for each device and step.
class DayNotes {
 public:
  void note(const DeviceStatus& device, const GateReport& gate, std::int64_t time_ms);
  void note_fault(const std::string& device, const std::string& cause, std::int64_t time_ms);
  [[nodiscard]] std::vector<DayPoint> take();

 private:
  [[nodiscard]] DayPoint& point_of(const std::string& device, std::int64_t time_ms);

  std::map<std::pair<std::int64_t, std::string>, DayPoint> points_;
  /// The faults of the latest step that had any, which outrank what a device's state says in that step.
  std::map<std::string, std::int64_t> fault_steps_;
};

}  // namespace berth
