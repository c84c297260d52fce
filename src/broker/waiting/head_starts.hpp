#pragma once

#include <map>
#include <set>

#include "broker/leases/lease_table.hpp"
#include "broker/waiting/ticket.hpp"

namespace berth {

/// A process that asks for a lease of its own may already hold memory, such as its CUDA context. That memory
/// is foreign while the process waits, but will be the lease's, so it must not count against the request.
class HeadStarts {
 public:
  HeadStarts(const DeviceTable& devices, LeaseTable& leases, const std::map<LeaseId, Ticket>& tickets)
      : devices_(devices), leases_(leases), tickets_(tickets) {}

  void add(const Ticket& ticket);
  void remove(const Ticket& ticket);
  /// For a request that is about to be queued. From then on update() keeps the scheduler's figure true.
  [[nodiscard]] std::vector<Hold> begin(const Ticket& ticket);
  /// Call it after each reading.
  void update();
  /// The foreign memory there that waiting processes hold themselves.
  [[nodiscard]] Bytes total_on(DeviceSlot slot) const;

 private:
  [[nodiscard]] std::vector<Hold> head_start_of(const Ticket& ticket) const;
  [[nodiscard]] bool is_only_process_on(DeviceSlot slot, ProcessId process) const;

  const DeviceTable& devices_;
  LeaseTable& leases_;
  const std::map<LeaseId, Ticket>& tickets_;
  /// The requests that a process makes for itself, and those of them that have a head start.
  std::set<std::pair<pid_t, LeaseId>> by_process_;
  std::set<LeaseId> started_ahead_;
};

}  // namespace berth
