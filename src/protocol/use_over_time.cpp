#include "protocol/use_over_time.hpp"

#include <algorithm>
#include <utility>

namespace berth {

void UseOverTime::note(Duration age, const Sample& sample) {
  if (age < covered || age < Duration()) return;
  const double seconds = std::chrono::duration<double>(age - std::exchange(covered, age)).count();
  reserved_byte_seconds += static_cast<double>(sample.reserved) * seconds;
  used_byte_seconds += static_cast<double>(sample.used) * seconds;

  // A holder hands its record to a new broker, so the step may be anything.
  step = std::max<Duration>(step, std::chrono::seconds(1));
  while (static_cast<size_t>(age / step) >= kMaxSteps) {
    step *= 2;
    for (size_t index = 0; index < peaks.size(); ++index)
      peaks[index / 2] = index % 2 == 0 ? peaks[index] : std::max(peaks[index / 2], peaks[index]);
    peaks.resize((peaks.size() + 1) / 2);
  }
  peaks.resize(static_cast<size_t>(age / step) + 1, sample.most_on_one_device);
  peaks.back() = std::max(peaks.back(), sample.most_on_one_device);
}

}  // namespace berth
