#pragma once

#include "broker/guards/event_bus.hpp"
#include "broker/leases/lease_table.hpp"

namespace berth {

/// Reports the compute processes that take a device without a lease, and notes which leases have had company.
class NeighbourWatch {
 public:
  NeighbourWatch(const Config& config, const DeviceTable& devices, LeaseTable& leases, EventBus& events)
      : config_(config), devices_(devices), leases_(leases), events_(events) {}

  void on_reading(DeviceSlot slot);
  /// A short job may come and go between two readings, so this is called for each lease that ends too.
  void note_company_of(const Holding& holding);
  /// Whether it, or a lease that it is a part of, has shared a device so far.
  [[nodiscard]] bool has_shared(const Holding& holding);

 private:
  [[nodiscard]] std::vector<const ForeignHolder*> outsiders_on(DeviceSlot slot);
  void note_company_on(DeviceSlot slot, LeaseId parent);
  void report(DeviceSlot slot, const ForeignHolder& holder);

  const Config& config_;
  const DeviceTable& devices_;
  LeaseTable& leases_;
  EventBus& events_;
  /// By device: the outsiders that have been reported, for as long as they stay.
  std::map<DeviceSlot, std::set<pid_t>> reported_;
};

}  // namespace berth
