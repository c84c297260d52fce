#pragma once

#include "berth/mps.hpp"
#include "job/command.hpp"
#include "job/params.hpp"
#include "job/script_stamp.hpp"
#include "os/job_limits.hpp"
#include "os/log_file.hpp"

namespace berth {

/// All that the user asked for. `berth run`, the queue and a Slurm node each start a job from this, so an
/// option that is added here works in all three.
struct JobSpec {
  Acquire request;
  Command command;
  /// For `--vram auto`: the size in `request` is replaced by one that is learned under `command_key`.
  bool auto_size = false;
  std::uint64_t command_key = 0;
  /// Set for a client of MPS. Its memory limit is taken from the lease.
  std::optional<MpsConfig> mps;
  /// How often a job that fails or is lost is run again.
  std::uint32_t retries = 0;
  /// For --pack: it starts as soon as its memory is free.
  bool packs = false;
  /// The number of threads that berth chose for each job of a sweep, or zero.
  std::uint32_t threads = 0;

  // A job that starts later has the surroundings in which it was submitted. `berth run` leaves these unset.
  std::string folder;
  std::vector<std::string> environment;
  std::uint32_t umask = 022;
  JobLimits limits;
  ScriptStamp script;
  /// The file for its log, if that is not to be berth's own.
  std::string output;
  /// Earlier releases stored no choice, and overwrote. `berth submit` always sets it.
  IfFileExists if_output_exists = IfFileExists::overwrite;
  /// Set in the spec of one member of a grid.
  Params params;
  /// Like `command_key`, but the same whatever the command's options are. Under a cap, that is enough for a
  /// first guess.
  std::uint64_t program_key = 0;

  /// The folder of the CodeSnapshot that it runs, or empty.
  std::string snapshot;

  /// With `--gpus 0` a job holds nothing, and so the broker is not asked.
  [[nodiscard]] bool needs_lease() const { return request.gpus != 0; }
};

}  // namespace berth
