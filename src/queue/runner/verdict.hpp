#pragma once

#include "queue/attempt_record.hpp"
#include "queue/store/job_store.hpp"

namespace berth {

/// All that is known of an attempt whose processes are gone.
struct Evidence {
  Attempt attempt;
  /// Empty if its file is missing or damaged.
  std::optional<AttemptRecord> record;
  bool is_from_earlier_boot = false;
  bool told_of_out_of_memory = false;
  bool found_gpu_in_use = false;

  /// A record is not synced, so after a power cut it may say `prepared` of a command that ran.
  [[nodiscard]] bool never_started() const {
    return record && record->phase == AttemptRecord::Phase::prepared && !is_from_earlier_boot;
  }
  [[nodiscard]] bool was_seen_to_end() const {
    return record && record->phase == AttemptRecord::Phase::ended;
  }
  /// If it was seen to end.
  [[nodiscard]] Measurement measurement(const Job& job) const;
};

/// Ends a running job, or queues it again. Decides only: it reads and writes nothing.
void pass_verdict(StoredJob& stored, const Evidence& evidence, std::uint32_t retries, std::int64_t now_ms);

}  // namespace berth
