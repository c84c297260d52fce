#pragma once

#include "job/outcome.hpp"
#include "job/sizing.hpp"
#include "os/environment.hpp"
#include "os/file.hpp"
#include "slurm/folder.hpp"

namespace berth::slurm {

/// The signals that Slurm sends a batch script. They are held back from when this is made, so that a job's
/// end is recorded whenever they come.
class BatchSignals {
 public:
  BatchSignals();

  /// Passes them on to the child until it ends, and returns its wait status.
  [[nodiscard]] int wait_for(pid_t child);
  /// Cut short by an end.
  void pause(Duration length);
  /// Slurm is ending the job: for a cancellation, its time limit, preemption or a requeue.
  [[nodiscard]] bool ask_for_an_end();

 private:
  void take(pid_t child);

  Fd reader_;
  bool is_ending_ = false;
};

/// The submitter's environment, with what Slurm and the site's prolog have set on the node.
[[nodiscard]] Environment environment_on_node(const Submission& submission);

/// Its owner has held it since Slurm started this batch script.
[[nodiscard]] bool is_held_here(const Folder& folder, std::uint32_t index, std::uint32_t batch);

/// Waits for the lease that `record` has the size of, records the start, and runs the member as `berth run`
/// would. This process's folder and environment must be the job's. If the attempt's own process is killed
/// before it can report, the outcome has that process's wait status.
[[nodiscard]] Result<Outcome> make_attempt(const Folder& folder, const Submission& submission,
                                           const Member& member, const Record& record, BatchSignals& signals);

}  // namespace berth::slurm
