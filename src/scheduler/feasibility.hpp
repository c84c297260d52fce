#pragma once

#include "scheduler/state.hpp"

namespace berth {

/// Says whether a request could ever be granted, and words the refusal if it could not.
class Feasibility {
 public:
  explicit Feasibility(const SchedulerState& state) : state_(state) {}

  [[nodiscard]] DeviceSet large_enough_for(const Request& request) const;
  [[nodiscard]] DeviceSet ever_within_quota(const Request& request) const;
  [[nodiscard]] Result<> check_possible(const Request& request, const DeviceSet& usable) const;
  [[nodiscard]] Result<> check_growth(const Request& request) const;
  [[nodiscard]] Result<> check_growth_quota(const Request& request) const;
  [[nodiscard]] DeviceSet usable_by(const Request& request) const {
    return large_enough_for(request) & ~state_.fenced & ever_within_quota(request);
  }

 private:
  [[nodiscard]] Result<> check_ram(const Request& request) const;
  [[nodiscard]] Failure above_quota(const Request& request) const;

  const SchedulerState& state_;
};

}  // namespace berth
