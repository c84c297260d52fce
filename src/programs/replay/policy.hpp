#pragma once

#include <string>
#include <vector>

#include "scheduler/scheduler.hpp"

namespace berth::replay {

/// What a preempted job does when it starts again. With `never`, all jobs are ordinary.
enum class Preempt : std::uint8_t { never, resume, restart };

/// Settings of the one scheduler.
struct Policy {
  std::string name;
  SchedulerPolicy scheduler;
  /// Every job is exclusive.
  bool whole_gpus = false;
  /// Zero is no cap.
  std::uint32_t max_jobs = 0;
  Quotas quotas;
  std::uint32_t max_preemptions = kDefaultMaxPreemptions;
  Preempt preempt = Preempt::never;
  /// Jobs that have a load wait for room on their card, as submitted jobs do.
  bool paces = true;
};

/// `whole`, `strict`, `greedy` and `default`.
[[nodiscard]] std::vector<Policy> standard_policies();
[[nodiscard]] Result<Policy> parse_policy(std::string_view name);
/// What a broker with this config file does.
[[nodiscard]] Result<Policy> load_policy(std::string_view path);

}  // namespace berth::replay
