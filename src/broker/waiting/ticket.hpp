#pragma once

#include "broker/host.hpp"
#include "protocol/messages.hpp"

namespace berth {

/// A waiter that has spoken this recently is not asked whether it is awake.
constexpr Duration kStaysAwake = std::chrono::milliseconds(5);

/// A user, and one of that user's queues.
using QueueKey = std::pair<Uid, std::uint32_t>;

/// A request, and all that the broker knows of whoever waits for it.
struct Ticket {
  enum class State : std::uint8_t {
    /// The devices are still being found.
    unmatched,
    queued,
    /// Granted by the scheduler, until the offer lapses.
    offered,
    /// It is about to be granted, unless another broker has just taken the same memory.
    is_confirming,
    /// Its waiter is not answering. It is out of the scheduler, and keeps its place for when it does.
    paused,
  };

  /// With its id, uid, parent and arrival as the broker settled them.
  Acquire request;
  ClientId client = 0;
  ProcessId owner;
  /// When its waiter last asked this broker.
  Time asked;
  /// For a submitted job: from its submission to its arrival here.
  Duration waited_before{};
  State state = State::unmatched;
  /// Its waiter may have been stopped since this, so a later grant has to be offered first.
  Time awake_until = kLongAgo;
  /// An Offer is on its way, or unanswered.
  bool called = false;
  /// It has had to wait, so it counts towards the queue's limits and its timeout runs.
  bool admitted = false;
  Time deadline = kNever;
  Time offer_lapses = kNever;
  /// Board::takings when the scheduler granted it. An offer is confirmed only later, when it is accepted.
  std::uint64_t takings_then = 0;

  /// For a submitted job: the reason that its runner was last given.
  std::optional<WaitReason> told_reason;

  std::optional<BrokerPhases> phases;

  struct Progress {
    WaitReason reason;
    std::string detail;
  };
  /// The foreign servers that its waiter has on-demand commands for.
  std::vector<std::string> can_free;
  /// How the last on-demand command for it went.
  std::optional<Progress> on_demand;

  [[nodiscard]] QueueKey queue() const { return {request.terms.uid, request.extras.queue}; }
  /// "train.py (L7)"
  [[nodiscard]] std::string label() const {
    return formatted("{} ({})", request.name, format_lease_id(request.id));
  }
  [[nodiscard]] Duration waited(Time now) const { return now - request.arrived + waited_before; }
};

}  // namespace berth
