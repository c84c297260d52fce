#pragma once

#include "broker/leases/holding.hpp"

namespace berth {

struct Core;

// These functions find the leases that hold a device and do nothing with it, and tell their owners. With
// `on_idle = "end"`, such a lease can then be ended for a waiter.

/// For the status: kForever where it is not known whether the lease is at work.
[[nodiscard]] Duration idle_for(const Core& core, const Holding& holding);
void follow_idleness(Core& core, Holding& holding);
[[nodiscard]] bool may_end_for_idleness(const Core& core, const Holding& holding);
/// `waiter` reads like "train.py (L7)".
void end_for_idleness(Core& core, Holding& holding, std::string_view waiter);

/// berth did not start a program that holds a lease through the library, so it can only report one that is
/// held for too long.
void report_if_overdue(Core& core, Holding& holding);

}  // namespace berth
