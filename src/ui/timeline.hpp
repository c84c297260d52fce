#pragma once

#include <deque>
#include <map>

#include "ui/memory.hpp"

namespace berth {

/// Each device's recent past, in a bounded number of equal steps.
class Timeline {
 public:
  /// Bits. The page's script has the same numbers.
  enum Mark : std::uint8_t { gate_closed = 1, fenced = 2, drained = 4, unreachable = 8, fault = 16 };

  struct Point {
    std::int64_t step = 0;
    /// When most was in use during the step: a long step must not hide a peak.
    std::optional<Memory> memory;
    /// All that applied at any time during the step.
    unsigned marks = 0;
  };
  /// Oldest first. A step with no status has no point.
  using Points = std::deque<Point>;

  Timeline(Duration step, std::int64_t length) : step_(step), length_(length) {}

  void record(const Status& status, Time now);
  /// It shows in the next point. With no device, in that of every one.
  void note_fault(const std::optional<std::string>& device);

  [[nodiscard]] Duration step() const { return step_; }
  [[nodiscard]] std::int64_t length() const { return length_; }
  [[nodiscard]] std::int64_t step_at(Time time) const { return time.time_since_epoch() / step_; }
  [[nodiscard]] std::vector<std::string> devices() const;
  [[nodiscard]] const Points& of(const std::string& device) const;

 private:
  struct Track {
    Points points;
    bool has_new_fault = false;
  };

  Duration step_;
  std::int64_t length_;
  std::map<std::string, Track> tracks_;
};

}  // namespace berth
