#pragma once

#include "scheduler/packing_rules.hpp"
#include "scheduler/room_rules.hpp"
#include "scheduler/wait_reason.hpp"

namespace berth {

struct Explanation {
  WaitReason reason = WaitReason::reading;
  /// The device that holds it up: where it needs one, the closest to fitting.
  DeviceSlot device = 0;
  Bytes wanted = 0;
  /// For earlier_request, booking and start_alone, and for ram that is kept for another request.
  LeaseId behind = 0;
  /// Set if it waits only because it is paced.
  std::optional<Crowding> crowding;
};

/// Says why a request waits.
class Explainer {
 public:
  enum class Readings : std::uint8_t {
    /// A device that is being read again has the reason `reading`, since the new figures may make room.
    fresh,
    /// For a person: whoever was in the way at the last reading is named meanwhile.
    last,
  };

  explicit Explainer(const SchedulerState& state) : state_(state) {}

  [[nodiscard]] Explanation explain(LeaseId id, Time now, Readings readings) const;

 private:
  /// The waiter of the same user for whose higher priority that much of the device is kept, or zero.
  [[nodiscard]] LeaseId outranked_by(const Request& request, DeviceSlot device, Bytes wanted) const;
  [[nodiscard]] LeaseId booking_in_the_way(const Lane::Entry& entry, DeviceSlot device, Time now) const;
  void explain_crowding(const Lane& lane, std::vector<Explanation>& per_device, Time now) const;
  void explain_ram(const Request& request, Explanation& explanation, Time now) const;

  const SchedulerState& state_;
  QuotaRules quota_{state_};
  Precedence precedence_{state_};
  RoomRules room_rules_{state_};
};

}  // namespace berth
