#pragma once

#include <map>

#include "broker/leases/holding.hpp"

namespace berth {

struct Core;

// These functions deal with the servers of `berth serve`. The scheduler chooses which of them makes way. Such
// a server is first told to drain, and only once it has neither requests nor load is it told to stop.

struct ServedServers {
  struct Report {
    Uid uid = 0;
    std::vector<ServerFacts> servers;
  };
  /// A server that has been chosen to make way.
  struct Departure {
    Way way = Way::stop_busy;
    /// Zero for the desktop.
    LeaseId waiter = 0;
    /// The same, for people.
    std::string for_whom;
    /// When it was first seen to have finished its requests. Only a later reading shows that it has no load.
    std::optional<Time> drained_at;
  };

  /// The latest of each `berth serve`.
  std::map<ClientId, Report> reports;
  std::map<LeaseId, Departure> departures;
  /// The last order that each server was sent, and when, until its report shows it.
  std::map<LeaseId, std::pair<ServerOrder, Time>> unconfirmed;
};

Result<> handle(Core& core, const Client& client, ServerReport& report);

/// Empty unless it is a server that can make way just now.
[[nodiscard]] std::optional<WayOffer> offer_of_server(const Core& core, const Holding& holding);
/// `waiter` is zero for the desktop. Nothing changes for a server that is making way already.
void ask_server_to_leave(Core& core, const Holding& holding, Way way, LeaseId waiter, std::string for_whom);
/// Before the scheduler runs: lets the servers stay that need not or cannot make way after all.
void review_departures(Core& core);
/// After it has run: sends each server its order, if that has changed.
void order_servers(Core& core);
/// Ends the servers that no request can reach any more, because their `berth serve` has gone or is stopped.
void end_abandoned_servers(Core& core);

/// Whether the lease is a server whose load has to be looked at until it is known to be quiet.
[[nodiscard]] bool is_server_at_work(const Core& core, LeaseId lease, Time load_seen);
[[nodiscard]] std::vector<ServerStatus> server_statuses(Core& core);

}  // namespace berth
