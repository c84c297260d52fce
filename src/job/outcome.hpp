#pragma once

#include "base/names.hpp"
#include "job/sizing.hpp"
#include "protocol/status.hpp"

namespace berth {

constexpr int kExitTimeLimit = 124;
constexpr int kExitPreempted = 75;

/// What is known of the memory that a job did not get.
struct Shortfall {
  /// What it would have held, had its cap not refused its last refused allocation.
  std::optional<Bytes> refused_bytes;
  /// Its cap allowed an allocation that the driver had no memory for.
  bool driver_refused = false;
  /// The size of its lease at the end, if that had grown or shrunk.
  std::optional<Bytes> grown_to;
  /// For a person: who used memory that its lease had reserved, shortly before it failed.
  std::string taken_by;
  /// These two are set with `refused_bytes`: its --vram-max or zero, and the size of its GPU.
  Bytes ceiling = 0;
  Bytes gpu_bytes = 0;
  /// What it probably needs, if it was refused in a late spike, of which a refusal shows only the start.
  Bytes likely_need = 0;
  /// Another of berth's jobs is among those in `taken_by`.
  bool taken_by_job = false;
  /// It was the guard that refused it, for memory that others were promised.
  bool refused_by_guard = false;

  /// If the cap refused it and the driver never did, it would have failed whatever the others did.
  [[nodiscard]] bool is_anothers_doing() const {
    return !taken_by.empty() && (driver_refused || !refused_bytes);
  }
  bool operator==(const Shortfall&) const = default;
};

/// "its cap of 8G refused an allocation that would have made 9G; ask for --vram 10G or more"
[[nodiscard]] std::string explain_refusal(const Shortfall& shortfall, Bytes lease_bytes);

/// The facts of an attempt that are kept and shown just as they were seen. One that is added here and to its
/// field list goes from the keeper to `--report`, a Slurm record and the job store.
struct Observations {
  /// On each device. It is measured only for a Command that is `measured`, or under a cap.
  std::optional<Bytes> peak_bytes;
  /// The job went unmeasured for a time, so `peak_bytes` is only a floor.
  bool peak_is_partial = false;
  std::optional<Bytes> peak_ram_bytes;
  /// For a job that failed: the line of its log that most likely says why.
  std::string last_error;
  /// Its script had changed since it was submitted.
  bool script_changed = false;
  /// These two are over its whole run, and are empty if that was too short to measure.
  std::optional<double> mean_cpus;
  std::optional<std::uint32_t> mean_load_percent;
  /// Which code a submitted job ran, as read_code_version() names it.
  std::string code;

  bool operator==(const Observations&) const = default;
};

/// All the facts of how one attempt ended. job/verdict.hpp says what follows from them.
struct Outcome : Observations {
  int wait_status = 0;
  /// Why berth ended it, or `none` if it ended by itself.
  Cause ended_by = Cause::none;
  /// The command left processes behind, which still hold the lease.
  bool lingering = false;
  /// errno, if the command could not be started.
  int start_error = 0;
  bool folder_is_gone = false;
  /// Set if it is berth that refused to start the command.
  std::optional<ErrorCode> refusal;
  /// For a person: why berth ended it, or why it could not start.
  std::string why;
  /// It used more than its lease, whether or not it was ended for that.
  bool overran = false;
  /// Another lease or a foreign compute process was on its devices at some time. Empty if the broker did not
  /// say.
  std::optional<bool> shared_its_card;
  bool found_gpu_in_use = false;
  bool told_of_out_of_memory = false;
  /// Its log ends with an error that has nothing to do with memory.
  bool has_other_error = false;
  Shortfall shortfall;

  /// Takes in what the job has said in the file that BERTH_RESULT named.
  void read_result(const std::string& path);
  /// Takes in what the end of the log says of why the job failed. This attempt's output begins at `offset`.
  void read_log(const std::string& path, std::uint64_t offset);

  [[nodiscard]] bool succeeded() const {
    return wait_status == 0 && start_error == 0 && ended_by == Cause::none;
  }
  /// It failed by itself for want of memory, whoever is to blame.
  [[nodiscard]] bool ran_out_of_memory() const {
    return !succeeded() && ended_by == Cause::none &&
           (told_of_out_of_memory || shortfall.refused_bytes || shortfall.driver_refused);
  }
  /// It ran out inside its own lease, because another had taken the memory.
  [[nodiscard]] bool was_crowded_out() const { return ran_out_of_memory() && shortfall.is_anothers_doing(); }
  /// As a shell would show it, or 124 for a time limit and 75 for a preemption. It is never 0 if berth ended
  /// the job.
  [[nodiscard]] int exit_status() const;
  [[nodiscard]] Cause for_the_history() const;
  [[nodiscard]] Measurement measurement(Bytes granted, bool had_whole_device) const;
};

}  // namespace berth
