#pragma once

#include "job/job_spec.hpp"
#include "queue/attempt_record.hpp"
#include "queue/store/attempts.hpp"

namespace berth {

/// All that is known of an attempt whose processes are gone.
struct Evidence {
  OpenAttempt attempt;
  /// Empty if its file is missing or damaged.
  std::optional<AttemptRecord> record;
  bool is_from_earlier_boot = false;

  /// A record is not synced, so after a power cut it may say `prepared` of a command that ran.
  [[nodiscard]] bool never_started() const {
    return record && record->phase == AttemptRecord::Phase::prepared && !is_from_earlier_boot;
  }
  [[nodiscard]] bool was_seen_to_end() const {
    return record && record->phase == AttemptRecord::Phase::ended;
  }
};

/// Ends a running job or queues it again, also where there is no outcome to judge. It reads and writes
/// nothing. Returns the job as this attempt left it, unless its command never started.
[[nodiscard]] std::optional<Job> conclude(Job& job, const Evidence& evidence, const JobSpec& spec,
                                          std::int64_t now_ms);

}  // namespace berth
