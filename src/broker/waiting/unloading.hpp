#pragma once

#include <map>
#include <set>

#include "broker/leases/holding.hpp"
#include "broker/waiting/ticket.hpp"

namespace berth {

struct Core;

// These functions have on-demand commands run: a service's by its keeper, and a foreign server's by a waiter
// that has a command for it.

/// A server that has been asked to unload.
struct Unloading {
  enum class Step : std::uint8_t {
    /// Its client is still running another command.
    is_queued,
    runs_command,
    /// The command has succeeded, and may have returned before the server let go.
    lets_go,
    /// It is not asked again for the same waiter until a pause is over.
    rests,
  };

  /// For people.
  std::string name;
  /// Zero if it was asked for the desktop.
  LeaseId waiter = 0;
  ClientId client = 0;
  Step step = Step::is_queued;
  Time step_ends = kNever;
  /// How often it has been asked for that waiter.
  unsigned demands = 0;
};

struct Unloadings {
  /// By the server's lease, or by the id of its foreign offer.
  std::map<LeaseId, Unloading> by_server;
  /// The waiters that have commands for foreign servers.
  std::set<LeaseId> able_waiters;
  /// The id of each foreign server's offer, by the user who has a command for it and its name there.
  std::map<std::pair<Uid, std::string>, LeaseId> foreign_ids;
  LeaseId last_foreign_id = kElsewhere / 2;
  /// When each server was last asked since the gate closed.
  std::map<LeaseId, Time> asked_for_gate;
  /// When the last command succeeded.
  Time last_unloaded = kLongAgo;
};

/// It is a server with an on-demand command, and is neither busy nor just asked.
[[nodiscard]] bool can_unload(const Core& core, const Holding& holding);
[[nodiscard]] std::vector<ForeignOffer> foreign_offers(Core& core);
/// No server is asked before a recent reading has shown that it is not busy. If there is none, this asks for
/// one.
[[nodiscard]] bool knows_who_is_busy(Core& core);

/// For a service, the waiter may be another broker's, or zero for the desktop.
void ask_to_unload(Core& core, LeaseId server, LeaseId waiter_id);
/// The same, but only once in a while for as long as the gate stays closed.
void ask_to_unload_for_gate(Core& core, LeaseId server, LeaseId waiter_id);
/// Asks a waiter's foreign servers on the device, if together they hold `lacking`.
void unload_foreign_servers_for_gate(Core& core, DeviceSlot device, Bytes lacking);
void on_freed(Core& core, ClientId client, const Freed& freed);
/// Takes each unloading to its next step, when it is time.
void follow_unloadings(Core& core);
/// Null unless a server's memory is on its way to that waiter.
[[nodiscard]] const Unloading* unloading_for(const Core& core, LeaseId waiter);

}  // namespace berth
