#pragma once

#include "broker/guards/event_bus.hpp"
#include "broker/leases/counter_book.hpp"
#include "broker/leases/lease_table.hpp"

namespace berth {

/// Follows each device's use against its usable memory and each lease's against its size, and acts on
/// overruns.
class PressureWatch {
 public:
  PressureWatch(const Config& config, const DeviceTable& devices, LeaseTable& leases, Server& server,
                EventBus& events, CounterBook& counters)
      : config_(config),
        devices_(devices),
        leases_(leases),
        server_(server),
        events_(events),
        counters_(counters) {}

  void on_reading(DeviceSlot slot, Time began);
  [[nodiscard]] Pressure level_of(DeviceSlot slot) const;

 private:
  void check_device(DeviceSlot slot);
  void check_lease(Holding& holding);
  void check_overrun(Holding& holding);
  void check_ram_overrun(Holding& holding);
  [[nodiscard]] bool would_kill(const Holding& holding) const;
  /// Tells the holder, and ends its job if the config says so.
  void announce_overrun(Holding& holding, const Holding::Use& over, std::string_view what,
                        std::string_view remedy);

  const Config& config_;
  const DeviceTable& devices_;
  LeaseTable& leases_;
  Server& server_;
  EventBus& events_;
  CounterBook& counters_;
  std::map<DeviceSlot, PressureMonitor> monitors_;
};

}  // namespace berth
