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
  /// Call it before the lease is given back, since the next job is sized at that moment.
  void note_end(bool has_succeeded, const Shortfall& shortfall);

 private:
  void settle();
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
};

}  // namespace berth
