#pragma once

#include "broker/guards/event_bus.hpp"
#include "broker/waiting/waiting_room.hpp"

namespace berth {

/// Asks idle servers for their memory, when that would let a waiter start: services through their keepers,
/// and foreign servers through the waiter that has a command for them. Each is asked once for each waiter.
class OnDemand {
 public:
  OnDemand(const Config& config, const DeviceTable& devices, LeaseTable& leases, WaitingRoom& room,
           Server& server, EventBus& events)
      : config_(config), devices_(devices), leases_(leases), room_(room), server_(server), events_(events) {}

  /// Call it once the stored leases have been taken back.
  void restore_yields();
  void on_tick(Time now);
  /// Reports services that grow again while they have yielded.
  void on_reading();
  void on_freed(ClientId client, const Freed& freed, Time now);
  /// A request or lease is over, so whatever made way for it is charged in full again.
  void on_ended(LeaseId id);

 private:
  struct Giver : Candidate {
    /// For people.
    std::string name;
  };
  struct Asking {
    Giver source;
    LeaseId waiter = 0;
    ClientId client = 0;
    Time due;
  };
  struct Yield {
    std::set<LeaseId> waiters;
    Bytes least_used = kMaxBytes;
    bool regrew = false;
  };

  [[nodiscard]] std::string name_of(const Candidate& candidate) const;
  [[nodiscard]] std::vector<Candidate> candidates_on(DeviceSlot slot, const Ticket& ticket) const;
  void note_yield(LeaseId lease);
  void ask(Ticket& ticket, const Giver& source, Time now);
  void conclude(const Asking& asking, const std::optional<std::string>& failure, Time now);

  const Config& config_;
  const DeviceTable& devices_;
  LeaseTable& leases_;
  WaitingRoom& room_;
  Server& server_;
  EventBus& events_;
  /// One at a time, so that no server is unloaded for memory that another is about to give.
  std::optional<Asking> asking_;
  Time quiet_until_ = kLongAgo;
  std::map<LeaseId, Yield> yields_;
};

}  // namespace berth
