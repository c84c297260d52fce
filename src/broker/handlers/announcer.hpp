#pragma once

#include "broker/host.hpp"
#include "protocol/messages.hpp"

namespace berth {

struct Core;

/// A grant whose holder is told once it has been stored.
struct PendingGrant {
  LeaseId id = 0;
  ClientId client = 0;
  Token token = 0;
  std::optional<BrokerPhases> phases;
  /// The lease was there before, and stays even if this cannot be recorded.
  bool is_resize = false;
};

/// Stores the changes to leases at the end of a turn, and only then tells of the grants.

void record_and_announce(Core& core);

}  // namespace berth
