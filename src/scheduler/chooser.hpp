#pragma once

#include "scheduler/room_rules.hpp"

namespace berth {

/// Chooses the request that starts next, and its devices. It changes nothing.
class Chooser {
 public:
  /// `scratch` is kept by the caller, to spare an allocation for each decision.
  Chooser(const SchedulerState& state, std::vector<Room>& scratch) : state_(state), rooms_(scratch) {}

  /// Among the ordinary requests, or among the preemptible ones. It leaves out those that have a claim.
  [[nodiscard]] const Request* next_to_start(bool preemptible, const DeviceSet& undecided, Time now);
  [[nodiscard]] bool fits(const Request& request, Time now);
  /// After fits(): the devices that have room for it, and what its user's quota allows.
  [[nodiscard]] DeviceSet devices_with_room(const Terms& terms) const;
  [[nodiscard]] const Allowance& allowance() const { return allowance_; }
  [[nodiscard]] std::vector<Hold> place(const Lane::Entry& entry, Time now);
  [[nodiscard]] bool needs_cooling_bytes(const Request& request, const std::vector<Hold>& holds) const;
  /// After place(): whether it had no more devices to choose from than it took.
  [[nodiscard]] bool had_no_choice(const std::vector<Hold>& holds) const {
    return rooms_.size() == holds.size();
  }
  /// For a plain request when nobody waits. Empty if it takes a whole round of scheduling to decide.
  [[nodiscard]] std::optional<DeviceSlot> place_at_once(const Request& request, Time now) const;

 private:
  /// The lowest is the best place.
  using Rank = std::tuple<std::ptrdiff_t, bool, std::uint32_t, size_t, Bytes, DeviceSlot>;

  void find_rooms(const Lane& lane, const Request* asker, Time now);
  void leave_rooms_to_those_ahead(const Request& asker, Time now);
  [[nodiscard]] bool fits_rooms(std::uint32_t device_count, std::uint64_t amount, Duration time_limit) const;
  [[nodiscard]] const Request* first_to_fit(const Lane& lane, Time now);
  [[nodiscard]] bool larger_request_waits(const Lane::Entry& entry) const;
  [[nodiscard]] Rank rank(const Request& request, const Ledger& ledger, DeviceSlot device, bool pack,
                          const DeviceSet& spoiled, Time now) const;

  const SchedulerState& state_;
  QuotaRules quota_{state_};
  Precedence precedence_{state_};
  RoomRules room_rules_{state_};
  BookingRules bookings_{state_};
  /// What find_rooms() last found: the devices with room, and what host memory and the quota allow.
  std::vector<Room>& rooms_;
  Duration longest_ = kForever;
  Allowance allowance_;
};

}  // namespace berth
