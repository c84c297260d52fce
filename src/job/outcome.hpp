#pragma once

#include "base/names.hpp"
#include "job/sizing.hpp"

namespace berth {

constexpr int kExitTimeLimit = 124;

/// Who ended a job. Records store it by number, so it is only ever added to.
enum class EndedBy : std::uint8_t { itself, time_limit, overrun, cancel, signal_to_keeper, ram_overrun };
constexpr auto names_of(EndedBy /*cause*/) {
  return names("itself", "time_limit", "overrun", "cancel", "signal", "ram_overrun");
}

/// The facts of how one attempt ended. judge() says what follows from them.
struct Outcome {
  int wait_status = 0;
  EndedBy ended_by = EndedBy::itself;
  /// The command left processes behind, which still hold the lease.
  bool lingering = false;
  /// errno, if the command could not be started.
  int start_error = 0;
  bool folder_is_gone = false;
  /// For a person: why berth ended it, or why it could not start.
  std::string why;
  /// Only for a Command that is `measured`.
  std::optional<Bytes> peak;
  /// It went unmeasured for a time, so `peak` is only a floor.
  bool peak_is_partial = false;
  /// It used more than its lease, whether or not it was ended for that.
  bool overran = false;
  bool found_gpu_in_use = false;
  bool told_of_out_of_memory = false;

  /// Sets `found_gpu_in_use` from the file that BERTH_RESULT named.
  void read_result(const std::string& path);
  /// Sets `told_of_out_of_memory` from the end of the log, in which this attempt's output begins at `offset`.
  void read_log(const std::string& path, std::uint64_t offset);

  [[nodiscard]] bool succeeded() const {
    return wait_status == 0 && start_error == 0 && ended_by == EndedBy::itself;
  }
  /// As a shell would show it, or 124 for a time limit.
  [[nodiscard]] int exit_status() const;
  [[nodiscard]] Measurement measurement(Bytes granted, bool had_whole_device) const;
};

}  // namespace berth
