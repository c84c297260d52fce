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

  /// The same as allowance_for(), once the user's leases that are not lasting have ended.
  [[nodiscard]] Allowance eventual_allowance_for(const Lane::Key& key, Time now) const;
  /// Whether two waiting requests of one user could surely both be granted within the quota.
  [[nodiscard]] bool has_room_for_both(const Request& one, const Request& other) const;

 private:
  [[nodiscard]] bool applies_to(const Lane::Key& key) const {
    return state_.book.is_active() && !key.preemptible;
  }
  [[nodiscard]] static Allowance for_lane(Allowance allowance, const Lane::Key& key,
                                          const PlacedLease* growing);

  const SchedulerState& state_;
};

}  // namespace berth
