#pragma once

#include "queue/store/job_store.hpp"

namespace berth {

/// Estimates when jobs will run, from their time limits and from the members of their sweep that have
/// succeeded. One of these serves one listing.
class Estimator {
 public:
  Estimator(JobStore& store, std::int64_t now_ms) : store_(store), now_ms_(now_ms) {}

  /// Empty where nothing is known.
  [[nodiscard]] std::optional<Estimate> estimate(const ListedJob& job, Duration time_limit);

 private:
  struct Sweep {
    std::optional<std::int64_t> typical_ms;
    /// How long each of its running jobs has run, the longest first.
    std::vector<std::int64_t> ages_ms;
    JobId first_queued = 0;
  };
  [[nodiscard]] const Sweep& sweep_of(JobId submission);

  JobStore& store_;
  std::int64_t now_ms_;
  std::map<JobId, Sweep> sweeps_;
};

}  // namespace berth
