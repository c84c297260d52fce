#pragma once

#include <span>

#include "scheduler/request.hpp"

namespace berth {

/// A lease that could be ended to make room on one device.
struct Victim {
  LeaseId lease = 0;
  Bytes frees = 0;
  /// The work that would be lost, in byte-seconds.
  double work = 0;
};

/// The fewest candidates that free `bytes` and are at least `count`, and of such sets the one that loses the
/// least work. If all of them together are too little, it is all of them.
[[nodiscard]] std::vector<Victim> fewest_victims(std::vector<Victim> candidates, Bytes bytes, size_t count);

}  // namespace berth
