#pragma once

#include <vector>

#include "base/units.hpp"

namespace berth {

/// What a lease has reserved and used so far, in a size that does not grow with its age.
struct UseOverTime {
  static constexpr size_t kMaxSteps = 32;

  struct Sample {
    /// These two are summed over the lease's devices.
    Bytes reserved = 0;
    Bytes used = 0;
    Bytes most_on_one_device = 0;
  };

  /// Takes `sample` to have held from the last call until the lease was `age` old.
  void note(Duration age, const Sample& sample);

  double reserved_byte_seconds = 0;
  double used_byte_seconds = 0;
  /// The age that the last sample was taken at.
  Duration covered{};
  /// It doubles whenever the steps would be too many.
  Duration step = std::chrono::seconds(1);
  /// The most that was used on one device in each step.
  std::vector<Bytes> peaks;

  bool operator==(const UseOverTime&) const = default;
};

}  // namespace berth
