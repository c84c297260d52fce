#pragma once

#include "scheduler/state.hpp"
#include "scheduler/wait_reason.hpp"

namespace berth {

// What the views may promise. Nothing here decides anything.

/// What a new request could have of one device.
struct Opening {
  Bytes bytes = 0;
  /// Why a larger one would wait although the memory is free, and behind which lease, request or booking.
  std::optional<WaitReason> reason;
  LeaseId behind = 0;
};

/// For an ordinary request of this user, with the default priority and time limit, as of the last reading.
[[nodiscard]] Opening opening_on(const SchedulerState& state, DeviceSlot device, Uid uid, Time now);

/// Whether the waiters are sure to start in the order of service. That holds only if what lets one start
/// would let any, since otherwise the first to fit passes the others.
[[nodiscard]] bool starts_in_order(const SchedulerState& state);

}  // namespace berth
