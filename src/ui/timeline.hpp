#pragma once

#include <deque>
#include <map>

#include "ui/memory.hpp"

namespace berth {

/// Each device's recent past, in a bounded number of equal steps.
class Timeline {
 public:
  struct Point {
    std::int64_t step = 0;
    /// When most was in use during the step: a long step must not hide a peak.
    std::optional<Memory> memory;
    /// Each DeviceMark that applied at any time during the step.
    unsigned marks = 0;
    /// For a person: the step's last fault, or else why the device was out of service.
    std::string cause;
  };
  /// Oldest first. A step with no status has no point.
  using Points = std::deque<Point>;

  Timeline(Duration step, std::int64_t length) : step_(step), length_(length) {}

  void record(const Status& status, Time now);
  /// It shows in the next point. With no device, in that of every one.
  void note_fault(const std::optional<std::string>& device, const std::string& cause);
  /// No broker answered at this time.
  void note_no_broker(Time now);
  /// Adds what the broker's record has. `now_ms` is `now` by the wall clock.
  void add_recorded(const std::vector<DayPoint>& points, Time now, std::int64_t now_ms);

  [[nodiscard]] Duration step() const { return step_; }
  [[nodiscard]] std::int64_t length() const { return length_; }
  /// The record reaches back before the boot, so a time may be negative.
  [[nodiscard]] std::int64_t step_at(Time time) const {
    return time.time_since_epoch() / step_ - (time.time_since_epoch() % step_ < Duration() ? 1 : 0);
  }
  [[nodiscard]] std::vector<std::string> devices() const;
  [[nodiscard]] const Points& of(const std::string& device) const;

 private:
  struct Track {
    Points points;
    std::optional<std::string> new_fault;

    /// Merges it into the point of the same step, if there is one.
    void add(Point seen);
  };

  void forget_old_points(std::int64_t step);

  Duration step_;
  std::int64_t length_;
  std::map<std::string, Track> tracks_;
};

}  // namespace berth
