#pragma once

#include <map>
#include <set>
#include <tuple>

#include "broker/leases/holding.hpp"
#include "broker/waiting/ticket.hpp"

namespace berth {

struct Core;

/// The requests that have not been granted yet. Each set of ids is an index of the tickets.
struct WaitingRoom {
  std::map<LeaseId, Ticket> tickets;
  std::set<std::tuple<ClientId, Token, LeaseId>> by_client;
  std::set<std::pair<Time, LeaseId>> by_deadline;
  /// These three are by Ticket::State. `offered` also has those that are being confirmed.
  std::set<LeaseId> unmatched;
  std::set<LeaseId> offered;
  std::set<LeaseId> paused;
  /// Those that have yet to be granted, refused or told to wait.
  std::set<LeaseId> unanswered;
  std::set<LeaseId> profiled;
  std::set<LeaseId> taking_leftovers;
  /// Where report_new_reasons() goes on.
  LeaseId last_reported = 0;
  /// Leases are checked for stopped holders only while someone waits.
  Time stopped_holders_checked = kLongAgo;
  std::map<Uid, size_t> admitted_by_user;
  size_t admitted = 0;
  /// How many submitted jobs each queue has asked for.
  std::map<QueueKey, size_t> by_queue;

  [[nodiscard]] size_t count_from(QueueKey queue) const {
    return by_queue.contains(queue) ? by_queue.at(queue) : 0;
  }
  [[nodiscard]] Ticket* find(LeaseId id) {
    const auto found = tickets.find(id);
    return found == tickets.end() ? nullptr : &found->second;
  }
};

[[nodiscard]] Result<> add_waiter(Core& core, Ticket ticket);
/// Takes new requests to their schedulers.
void match_devices(Core& core);
void match_devices_again(Core& core);
void set_priority(Core& core, Ticket& ticket, int priority);
void leave_scheduler(Core& core, Ticket& ticket, Ticket::State next);
Ticket take_ticket(Core& core, LeaseId id);
void refuse_waiter(Core& core, LeaseId id, Error error);
void withdraw_waiter(Core& core, ClientId client, Token token);
void dismiss_waiters_of(Core& core, ClientId client);
/// Refuses the requests that would have divided it.
void refuse_waiters_on(Core& core, const Holding& lease);
/// For those that take what services leave.
void refit_to_leftovers(Core& core);
void refuse_request(Core& core, ClientId client, Token token, Error error);

}  // namespace berth
