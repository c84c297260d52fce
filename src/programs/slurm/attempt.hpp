#pragma once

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

/// One `berth run` of a member, on the cards that Slurm chose.
struct Attempt {
  int wait_status = 0;
  /// From its report; empty if the command never had a lease.
  std::string ended_by;
  std::optional<Bytes> peak;
  bool overran = false;
  bool told_of_out_of_memory = false;
  /// The last thing that berth refused, if it did.
  std::optional<Error> refusal;

  [[nodiscard]] int exit_code() const;
  [[nodiscard]] bool succeeded() const { return wait_status == 0 && ended_by == "itself"; }
};

/// The submitter's environment, with what Slurm and the site's prolog have set on the node.
[[nodiscard]] Environment environment_on_node(const Submission& submission);

/// Its owner has held it since Slurm started this batch script.
[[nodiscard]] bool is_held_here(const Folder& folder, std::uint32_t index, std::uint32_t batch);

/// This process's environment must be the job's.
[[nodiscard]] Result<Attempt> make_attempt(const Folder& folder, const Submission& submission,
                                           const Member& member, Size size, BatchSignals& signals);

}  // namespace berth::slurm
