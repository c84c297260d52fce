#pragma once

#include <map>
#include <span>

#include "broker/waiting/ticket.hpp"
#include "scheduler/way_planner.hpp"

namespace berth {

struct Core;

// These functions tell the scheduler how each lease can make way, and carry out its plans. They choose
// nobody.

/// The waiters for which nobody is asked to make way just yet.
struct Hesitations {
  /// By waiter: until when, at least.
  std::map<LeaseId, Time> until;
  /// They also wait for a reading that shows which servers are busy.
  bool await_loads = false;
};

/// Call these whenever a lease may have become able or unable to make way. Each reading and tick does so too.
void update_offer(Core& core, const Holding& holding);
void update_offers(Core& core);
/// For a request that has just been told to wait. Nobody makes way for one that will not.
void let_others_make_way_for(Core& core, const Ticket& ticket);
void end_hesitations(Core& core);
[[nodiscard]] Time deadline_of_hesitations(const Core& core);
/// Carries out what the scheduler of `parent` has just planned.
void make_way(Core& core, LeaseId parent, std::span<const MakingWay> planned);
/// Carries out another broker's plan for one of this broker's leases, if that lease still offers it.
void make_way_for_elsewhere(Core& core, const Giver& giver, LeaseId claim);
/// Has the work that agreed to it leave the desktop's device, while the gate says that it is wanted.
void make_way_for_desktop(Core& core);

}  // namespace berth
