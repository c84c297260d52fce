#pragma once

#include "broker/guards/event_bus.hpp"
#include "broker/guards/gatekeeper.hpp"
#include "broker/waiting/waiting_room.hpp"

namespace berth {

/// Asks idle servers for their memory, when that would let a waiter start: services through their keepers,
/// and foreign servers through the waiter that has a command for them. Each is asked once for each waiter.
/// It also asks them for the sake of the gate.
class OnDemand {
 public:
  OnDemand(const Config& config, const DeviceTable& devices, LeaseTable& leases, WaitingRoom& room,
           Server& server, EventBus& events, const Gatekeeper& gate)
      : config_(config),
        devices_(devices),
        leases_(leases),
        room_(room),
        server_(server),
        events_(events),
        gate_(gate) {}

  /// Call it once the stored leases have been taken back.
  void restore_yields();
  /// Asks the next server, unless one is being asked.
  void advance(Time now);
  /// What the scheduler needs in order to prefer an unloading to a preemption.
  [[nodiscard]] Unloading for_scheduler();
  /// When the scheduler has to run again, as it was told to hold off.
  [[nodiscard]] Time next_deadline(Time now) const {
    return hold_off_until_ > now ? hold_off_until_ : kNever;
  }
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
  [[nodiscard]] std::vector<Candidate> services_on(DeviceSlot slot) const;
  [[nodiscard]] bool is_pending_for(LeaseId waiter);
  /// Returns whether it asked one.
  bool ask_for_the_gate(Time now);
  void note_yield(LeaseId lease);
  /// `ticket` is null if a service is asked for the desktop.
  void ask(Ticket* ticket, const Giver& source, Time now);
  void conclude(const Asking& asking, const std::optional<std::string>& failure, Time now);

  const Config& config_;
  const DeviceTable& devices_;
  LeaseTable& leases_;
  WaitingRoom& room_;
  Server& server_;
  EventBus& events_;
  const Gatekeeper& gate_;
  /// One at a time, so that no server is unloaded for memory that another is about to give.
  std::optional<Asking> asking_;
  Time quiet_until_ = kLongAgo;
  Time hold_off_until_ = kLongAgo;
  /// When each server was last asked since the gate closed, by its name.
  std::map<std::string, Time> asked_for_gate_;
  std::map<LeaseId, Yield> yields_;
};

}  // namespace berth
