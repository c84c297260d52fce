#pragma once

#include <string>
#include <vector>

#include "scheduler/request.hpp"

namespace berth::replay {

struct Job {
  Duration arrival{};
  /// How long it runs once it has started. The scheduler is never told.
  Duration duration{};
  Terms terms;
  std::uint32_t gpus = 1;
  int priority = 0;
  std::string name;
  /// Zero if it is not from a file.
  size_t line = 0;

  /// The share of a card's time that it takes when it is alone there. Zero is unknown.
  [[nodiscard]] std::uint32_t load_percent() const { return terms.pace.expected.load_percent.value_or(0); }
  [[nodiscard]] Duration run_time() const { return std::min(duration, terms.time_limit); }
};

struct Workload {
  /// By arrival; the first is at zero.
  std::vector<Job> jobs;
  /// What was left out or assumed.
  std::vector<std::string> notes;
};

/// Makes `jobs` what a Workload holds. Those that arrive together stay in their order.
void put_in_order(std::vector<Job>& jobs);

/// Where to find it, for a message: its line, else its name.
[[nodiscard]] std::string describe(const Job& job);

/// A trace that reads back as the same jobs.
[[nodiscard]] std::string to_csv(const std::vector<Job>& jobs);

}  // namespace berth::replay
