#pragma once

#include "broker/guards/event_bus.hpp"
#include "broker/leases/counter_book.hpp"
#include "broker/leases/lease_table.hpp"

namespace berth {

/// Follows what the keepers of capped jobs report, and tells them which of their processes use a GPU.
class CapWatch {
 public:
  CapWatch(LeaseTable& leases, Server& server, EventBus& events, CounterBook& counters)
      : leases_(leases), server_(server), events_(events), counters_(counters) {}

  void on_reading();
  void on_report(Holding& holding, const CapReport& report, Time now);

 private:
  LeaseTable& leases_;
  Server& server_;
  EventBus& events_;
  CounterBook& counters_;
};

/// As views show it.
[[nodiscard]] CapState cap_state_of(const LeaseRecord& lease, Time now);

}  // namespace berth
