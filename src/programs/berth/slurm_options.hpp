#pragma once

#include "queue/client/runner_link.hpp"
#include "slurm/submission.hpp"
#include "ui/options.hpp"

namespace berth {

/// `berth submit --slurm`, and the options that go with it.
class SlurmOptions {
 public:
  explicit SlurmOptions(Options& options);

  [[nodiscard]] bool enabled() const { return enabled_; }
  /// Refuses options that do not go together.
  [[nodiscard]] Result<> check(const GivenOptions& given) const;
  /// Checks it with Slurm, queues it, prints its numbers, and waits until Slurm has it.
  [[nodiscard]] Result<int> submit(Submit submit);

 private:
  [[nodiscard]] slurm::Submission describe(const Submit& submit) const;

  bool enabled_ = false;
  std::string partition_;
  std::vector<std::string> sbatch_options_;
  std::optional<Duration> node_wait_;
  std::optional<Bytes> card_bytes_;
};

/// Brings the runner's Slurm jobs up to date, if it has any and Slurm is quick.
[[nodiscard]] Result<SlurmSeen> catch_up_with_slurm(RunnerLink& runner);
/// After an action: waits until Slurm has been told, and fails if it could not be.
[[nodiscard]] Result<> await_slurm(RunnerLink& runner, const Acted& acted);

}  // namespace berth
