#pragma once

#include "job/learned_peaks.hpp"
#include "keeper/job_cap.hpp"

namespace berth {

/// `--vram auto` under a cap. It watches the job's peak, shrinks the lease once that has settled, and notes
/// what the job needs while it still runs, so that similar jobs can start from that.
class LeaseFitter {
 public:
  LeaseFitter(JobCap& cap, SizeKeys keys, Duration settle_time, bool may_shrink)
      : cap_(cap), keys_(keys), settle_time_(settle_time), may_shrink_(may_shrink) {}

  [[nodiscard]] Time next_deadline() const { return next_look_; }
  void advance(Time now);
  /// Call it before the lease is given back, since the next job is sized at that moment. It adds what the job
  /// probably needs to `shortfall`.
  void note_end(bool has_succeeded, Shortfall& shortfall);

 private:
  [[nodiscard]] Bytes expected_peak() const;
  void settle();
  void make_room_for_surge(Time now);
  void note_need(Bytes need);

  JobCap& cap_;
  SizeKeys keys_;
  Duration settle_time_;
  bool may_shrink_;
  LearnedPeaks peaks_;
  Time next_look_ = kLongAgo;
  /// The peak at its last real rise, and when that was.
  Bytes peak_ = 0;
  Time steady_since_;
  std::optional<Bytes> settled_peak_;
  /// What the other jobs were last told that this one needs.
  Bytes noted_ = 0;
  /// After each piece of news from other jobs, the lease asks to grow for a while.
  std::int64_t peaks_changed_ms_ = 0;
  Time asks_until_ = kLongAgo;
};

}  // namespace berth
