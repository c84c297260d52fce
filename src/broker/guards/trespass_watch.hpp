#pragma once

#include "scheduler/request.hpp"

namespace berth {

struct Core;

/// A lease that is over its size on one device.
struct Excess {
  Bytes bytes = 0;
  /// The part that it added while the other leases were short of memory. A job that was over its size
  /// harmlessly is not to blame for what a later one, or a foreign program, takes.
  Bytes harmful_bytes = 0;
};

/// `on_overrun = "protect"`. It ends a job that no cap holds back, once that job has grown into memory which
/// another lease was promised. It goes only by what was measured, so a lease of unknown use is neither ended
/// nor protected.

void end_trespassers(Core& core, DeviceSlot slot);

}  // namespace berth
