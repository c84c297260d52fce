#pragma once

#include "job/sizing.hpp"
#include "keeper/channel.hpp"
#include "protocol/lease_record.hpp"

namespace berth {

constexpr int kExitTimeLimit = 124;

/// How a job ended, as its keeper's notes tell it.
struct Outcome {
  /// Stored by number, so only ever added to.
  enum class EndedBy : std::uint8_t { itself, time_limit, overrun, cancel, signal_to_keeper, ram_overrun };

  int wait_status = 0;
  EndedBy ended_by = EndedBy::itself;
  /// It left processes behind, which still hold the lease.
  bool lingering = false;
  /// errno, if it could not be executed after all.
  int start_error = 0;
  /// Only for a Command that is `measured`.
  std::optional<Bytes> peak;
  /// It used more than its lease, whether or not it was ended for that.
  bool overran = false;

  /// True if the note says that the command has ended.
  bool take(const Note& note);
  [[nodiscard]] bool succeeded() const;
  /// As a shell would show it, or 124 for a time limit.
  [[nodiscard]] int exit_status() const;
  /// `told_of_it`: its output holds an out-of-memory error.
  [[nodiscard]] Measurement measurement(Bytes granted, bool had_whole_device, bool told_of_it) const;
};

/// What the lease holds on each of its devices; the least, if they differ.
[[nodiscard]] Bytes bytes_on_each(const LeaseRecord& lease);

}  // namespace berth
