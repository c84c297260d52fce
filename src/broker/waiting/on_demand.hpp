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

  void on_tick(Time now);
  /// Reports services that grow again while they have yielded.
  void on_reading();
  void on_freed(ClientId client, const Freed& freed, Time now);
  /// A request or lease is over, so whatever made way for it is charged in full again.
  void on_ended(LeaseId id);

 private:
  /// Something that can be asked.
  struct Source {
    /// A service's lease, or zero for a foreign server.
    LeaseId lease = 0;
    /// For a foreign server, as the waiter named it.
    std::string process;
    std::string name;
    Bytes bytes = 0;
  };
  struct Asking {
    Source source;
    LeaseId waiter = 0;
    ClientId client = 0;
    Time due;
  };
  struct Yield {
    std::set<LeaseId> waiters;
    Bytes least_used = kMaxBytes;
    bool regrew = false;
  };

  [[nodiscard]] std::vector<Source> sources_on(DeviceSlot slot, const Ticket& ticket) const;
  [[nodiscard]] std::vector<Source> enough_sources(const Ticket& ticket, Time now) const;
  void ask(Ticket& ticket, const Source& source, Time now);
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
