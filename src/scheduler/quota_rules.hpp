#pragma once

#include "scheduler/state.hpp"

namespace berth {

/// What a user's quota leaves to their waiting requests, given what they hold now.
class QuotaRules {
 public:
  explicit QuotaRules(const SchedulerState& state) : state_(state) {}

  /// With no memory left, if another of the limits has been reached.
  [[nodiscard]] Allowance allowance_for(const Lane::Key& key) const;
  /// The largest amount that a request of the lane may have there.
  [[nodiscard]] std::uint64_t quota_room(const Allowance& allowance, const Lane::Key& key,
                                         DeviceSlot device) const;
  [[nodiscard]] DeviceSet within_quota(const Request& request) const;
  /// Those of `devices` that its user's quota lets a request of the lane plan on.
  [[nodiscard]] DeviceSet plannable(const Lane::Key& key, const DeviceSet& devices) const;

 private:
  const SchedulerState& state_;
};

}  // namespace berth
