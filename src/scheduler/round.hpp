#pragma once

#include "scheduler/bookkeeper.hpp"
#include "scheduler/chooser.hpp"
#include "scheduler/way_planner.hpp"

namespace berth {

struct Decisions {
  /// Each is now a lease.
  std::vector<LeaseId> granted;
  std::vector<std::pair<LeaseId, Error>> refused;
  /// Requests whose leases now have their size.
  std::vector<LeaseId> grown;
  /// These are next, if the reading that follows a release confirms the room.
  std::vector<LeaseId> imminent;
  /// Each is to be told to make way. The scheduler counts on that, and keeps the memory for whom it is meant.
  std::vector<MakingWay> making_way;
};

/// One pass over the waiters at one moment: it grants all that can start, and has way made for those that
/// could.
class Round {
 public:
  /// `rooms` is the Chooser's scratch, which outlives the round to spare allocations.
  Round(SchedulerState& state, std::vector<Room>& rooms, Time now, Decisions& decisions)
      : state_(state), chooser_(state, rooms), now_(now), decisions_(decisions) {}

  void run();

 private:
  [[nodiscard]] const Request* choose_next();
  /// The flag says that jobs have to make way for it first.
  [[nodiscard]] std::pair<const Request*, bool> first_in_turn();
  [[nodiscard]] bool make_way_for(const Request& request);
  void start_or_await_reading(const Request& request);
  void grant(LeaseId id, std::vector<Hold> holds);
  void drop_hopeless_claims();
  [[nodiscard]] std::vector<LeaseId> covered_claims();
  /// Looks at the round's `making_way` from the index `first` on.
  void spare_needless_givers(size_t first);

  SchedulerState& state_;
  Bookkeeper books_{state_};
  Chooser chooser_;
  Time now_;
  Decisions& decisions_;
  WayPlanner planner_{state_, now_};
  /// The devices whose readings are to come. Their requests are not decided in this round.
  DeviceSet undecided_;
  /// Nor are those of devices where an ordinary or a preemptible waiter may yet take a claim.
  DeviceSet held_;
  DeviceSet held_by_preemptible_;
};

}  // namespace berth
