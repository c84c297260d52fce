#pragma once

#include "job/outcome.hpp"
#include "os/clock.hpp"
#include "os/process.hpp"

namespace berth {

/// What the keeper of a submitted job leaves in a file, for whichever runner comes to look.
struct AttemptRecord {
  /// Stored by number.
  enum class Phase : std::uint8_t {
    /// The command has not been run, so it still can be.
    prepared,
    started,
    ended,
  };

  /// Of its lease. After a power cut the file may still hold an earlier attempt's record.
  Token token = 0;
  Phase phase = Phase::prepared;
  ProcessId command;
  /// Where this attempt's output begins in the job's log.
  std::uint64_t log_offset = 0;
  /// Its --output file could not be opened or was another's, so a later attempt must not add to that file.
  bool has_no_log = false;
  /// Since 1970.
  std::int64_t ended_ms = 0;
  /// The same moment on the monotonic clock. The first release did not record it.
  Time ended_at;
  /// In the phase `prepared`, its `why` says what is wrong with the host, if that kept the command from
  /// starting.
  Outcome outcome;
  /// The id of the card on which the test of CUDA failed, if that is what kept the command from starting.
  std::string broken_card;
  /// Set once its time limit has been lengthened.
  std::optional<Duration> new_time_limit;

  /// The command has exited, though its keeper may have more to add.
  void note_exit(int wait_status) {
    outcome.wait_status = wait_status;
    ended_at = monotonic_now();
    ended_ms = wall_clock_ms(ended_at);
  }
  [[nodiscard]] bool has_exit() const { return ended_ms != 0; }
  void end_now() {
    note_exit(outcome.wait_status);
    phase = Phase::ended;
  }
};

}  // namespace berth
