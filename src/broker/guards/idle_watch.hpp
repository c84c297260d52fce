#pragma once

#include "broker/guards/event_bus.hpp"
#include "broker/waiting/waiting_room.hpp"
#include "os/clock.hpp"

namespace berth {

/// Finds the leases that hold a device and do nothing with it, tells their owners, and with `on_idle = "end"`
/// ends them for a waiter.
class IdleWatch {
 public:
  IdleWatch(const Config& config, const DeviceTable& devices, LeaseTable& leases, const WaitingRoom& room,
            Server& server, EventBus& events)
      : config_(config), devices_(devices), leases_(leases), room_(room), server_(server), events_(events) {}

  /// Returns true if it has ended a lease.
  bool on_tick(Time now);
  /// For the status: kForever where it is not known whether the lease is at work.
  [[nodiscard]] Duration idle_for(const Holding& holding, Time now) const;

 private:
  /// Empty if that is not known.
  [[nodiscard]] std::optional<bool> is_at_rest(const Holding& holding) const;
  [[nodiscard]] bool has_nobody_at_work(const Holding& holding) const;
  void follow(Holding& holding, Time now);
  void warn(Holding& holding, Time now);
  [[nodiscard]] Duration warning_time() const;
  [[nodiscard]] bool can_be_ended(const Holding& holding) const;
  void end(Holding& holding, LeaseId waiter, Time now);

  const Config& config_;
  const DeviceTable& devices_;
  LeaseTable& leases_;
  const WaitingRoom& room_;
  Server& server_;
  EventBus& events_;
  /// The jobs that were last told to end. No more are until these have, or have had their time.
  std::set<LeaseId> ending_;
  Time next_ending_ = kLongAgo;
  Time started_ = monotonic_now();
};

}  // namespace berth
