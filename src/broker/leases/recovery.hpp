#pragma once

#include <map>
#include <vector>

#include "broker/host.hpp"
#include "broker/store.hpp"

namespace berth {

struct Core;

/// Keeps a restarted broker from granting memory that a job of the last one may be using. It admits nothing
/// until every marked process that the store does not explain has come back, or the grace period is over.
struct Recovery {
  bool store_was_lost = false;
  bool is_noted_in_store = false;
  std::multimap<Token, ProcessId> awaited;
  bool waits_in_full = false;
  Time ends;
  /// kNever once it is over.
  Time next_check;
  /// New requests wait here meanwhile, since a new id could still clash with a returning one.
  std::vector<std::pair<Client, Acquire>> deferred;
};

/// Takes back what the last broker stored.
void recover(Core& core, StoredState stored);

/// True from some time on.
[[nodiscard]] bool is_recovered(Core& core);
/// A holder is believed about its own lease only if the store that had it was lost. It must come back at
/// once, unless it carries that lease's mark, or was kept from coming by the last broker, which still lived.
[[nodiscard]] bool believes_holder(const Core& core, pid_t holder, Token token);
/// For each living job that has not come back, it makes a lease that keeps other jobs off every device.
/// That lease ends when the job has been measured, has ended or is released. Call it once recovery is over.
void hold_devices_for_unknown_jobs(Core& core);

}  // namespace berth
