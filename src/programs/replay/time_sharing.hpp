#pragma once

#include <map>
#include <vector>

#include "scheduler/request.hpp"

namespace berth::replay {

/// The running jobs that have a load. Where the loads on a card add up to over 100%, all of them slow down
/// alike.
class TimeSharing {
 public:
  /// `length` is how long it would run with its cards to itself.
  void start(const PlacedLease& lease, std::uint32_t load_percent, Duration length, Time now);
  /// Returns how much of its length it had yet to run.
  Duration stop(LeaseId id, Time now);
  /// The end that comes first if nothing else changes, or kNever.
  [[nodiscard]] std::pair<Time, LeaseId> next_end() const;

 private:
  struct Running {
    std::vector<Hold> holds;
    std::uint32_t load_percent = 0;
    Duration left{};
    /// How many times as long it takes beside the others.
    double stretch = 1;
  };

  void advance_to(Time now);
  void share_out();

  std::map<LeaseId, Running> running_;
  Time now_;
};

}  // namespace berth::replay
