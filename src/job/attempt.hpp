#pragma once

#include "job/outcome.hpp"
#include "job/reason.hpp"
#include "protocol/messages.hpp"

namespace berth {

/// Stored by number, so only ever added to.
enum class JobState : std::uint8_t {
  queued,
  /// It waits for other jobs, or in Slurm. Users see it as queued.
  blocked,
  held,
  running,
  succeeded,
  failed,
  cancelled,
  /// Nobody saw it end.
  lost,
};
constexpr auto names_of(JobState /*state*/) {
  return names("queued", "queued", "held", "running", "succeeded", "failed", "cancelled", "lost");
}

/// The record of one run of a job, whether `berth run`, the queue or a Slurm node started it.
struct Attempt : Observations {
  /// Why it did not succeed, or has not begun: one word for scripts, and a line for people.
  Reason reason;
  std::string detail;
  /// Since 1970.
  std::optional<std::int64_t> started_ms;
  std::optional<std::int64_t> ended_ms;
  std::optional<int> exit_code;
  /// On each device.
  std::optional<Bytes> granted_bytes;
  std::string devices;

  void explain(Reason why, std::string line) {
    reason = why;
    detail = std::move(line);
  }
  bool operator==(const Attempt&) const = default;
};

/// How often a job has been run again for each cause, since it was submitted or its owner retried it.
struct Reruns {
  std::uint32_t retries = 0;
  /// It ran out of memory, and was given more.
  std::uint32_t enlargements = 0;
  /// Another took its memory.
  std::uint32_t at_same_size = 0;
  std::uint32_t preemptions = 0;
  /// How many of those were by `berth requeue` or for a server, and so do not count towards max_preemptions.
  std::uint32_t by_hand = 0;
};

/// What has become of a job over all its attempts. The job store and a Slurm record both hold this.
struct Progress {
  std::uint32_t attempts = 0;
  Attempt latest;
  Reruns reruns;
  bool auto_size = false;
  /// The size of this one job. With `auto_size` it is empty for as long as what has been learned will do.
  std::optional<Size> size;
  SizeOrigin size_from;

  [[nodiscard]] std::optional<ChosenSize> own_size() const {
    return size ? std::optional(ChosenSize{*size, size_from}) : std::nullopt;
  }
  /// For `auto_size`, when no device could ever grant what was learned.
  void fall_back_to_whole_device();
  /// Makes `request` ask for the next attempt.
  void fill_in(Acquire& request, const ChosenSize& chosen) const;
  void begin_attempt(const LeaseRecord& lease);
};

}  // namespace berth
