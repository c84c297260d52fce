#pragma once

#include <map>
#include <unordered_map>

#include "broker/waiting/ticket.hpp"

namespace berth {

struct Core;

// These functions put into words why a request waits, and where it stands.

/// The waiters' places, as they were last worked out.
struct Places {
  std::unordered_map<LeaseId, std::uint32_t> by_request;
  /// The place of each runner's last request.
  std::map<QueueKey, std::uint32_t> last_by_runner;
  std::map<LeaseId, Time> starts;
  Time made = kLongAgo;
  bool are_firm = false;
};

/// Who holds a device, by the lease that is being divided and the slot.
using HolderTexts = std::map<std::pair<LeaseId, DeviceSlot>, std::string>;

[[nodiscard]] Waiting explain_wait(Core& core, const Ticket& ticket, HolderTexts& texts);
[[nodiscard]] std::vector<LeaseId> order_of_service(Core& core, size_t limit);
/// Numbers the waiters from 1, and notes where each runner has its last.
void note_places(Core& core, const std::vector<LeaseId>& order);
[[nodiscard]] Waiting describe_wait(Core& core, const Ticket& ticket);
/// Counts the jobs that runners have yet to show to the broker.
void add_backlogs(const Core& core, const Ticket& ticket, Waiting& waiting);
[[nodiscard]] Duration time_until_start(const std::map<LeaseId, Time>& starts, const Waiting& waiting,
                                        Time now);

/// Whether all that wait, with the submitted jobs behind them, are sure to start in the order of their
/// places.
[[nodiscard]] bool starts_in_order(const Core& core);

}  // namespace berth
