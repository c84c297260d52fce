#pragma once

#include <span>

#include "programs/replay/policy.hpp"
#include "programs/replay/workload.hpp"

namespace berth::replay {

/// One job's time on one card.
struct Stay {
  size_t job = 0;
  DeviceSlot card = 0;
  Bytes bytes = 0;
  Duration start{};
  Duration end{};
};

/// What became of a workload on some cards, under one policy.
struct Outcome {
  std::string policy;
  /// Their capacities.
  std::vector<Bytes> cards;
  size_t jobs = 0;
  /// Jobs that these cards could never run, and why not for the first.
  size_t refused = 0;
  std::string first_refusal;

  Duration mean_wait{};
  /// The wait that 99 jobs in 100 do not exceed.
  Duration p99_wait{};
  Duration max_wait{};
  /// From the first arrival to the last exit.
  Duration span{};
  /// The memory that jobs asked for, as a fraction of the cards' over the span.
  double utilization = 0;
  /// By start. Only if they were asked for.
  std::vector<Stay> stays;

  struct Preemptions {
    std::uint64_t count = 0;
    /// Of the jobs that cannot be preempted.
    Duration ordinary_mean_wait{};
    /// The work that was thrown away, as a fraction of all that was done.
    double lost_work = 0;
  };
  /// Only under a policy that preempts.
  std::optional<Preemptions> preemptions;
};

enum class Detail : std::uint8_t { figures, stays };

/// Drives the scheduler through `jobs`, as a Workload has them, in simulated time: on each set of cards,
/// under each policy.
[[nodiscard]] Result<std::vector<Outcome>> play(std::span<const Job> jobs,
                                                const std::vector<std::vector<Bytes>>& card_sets,
                                                const std::vector<Policy>& policies, Detail detail);

}  // namespace berth::replay
