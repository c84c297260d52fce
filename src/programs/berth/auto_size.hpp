#pragma once

#include "job/job_spec.hpp"
#include "job/learned_peaks.hpp"
#include "job/outcome.hpp"
#include "programs/berth/request_options.hpp"

namespace berth {

/// `--vram auto` for one `berth run`.
class AutoSize {
 public:
  /// Sets the request's size from what is known of the command.
  AutoSize(RequestOptions& asked, JobSpec& spec);

  /// After a `never_fits`: true if a whole GPU is still worth asking for, as the request now does.
  [[nodiscard]] bool fall_back();
  void learn(const LeaseRecord& lease, const Outcome& outcome);

 private:
  [[nodiscard]] std::optional<Bytes> known_peak() const;

  RequestOptions& asked_;
  CommandKey key_;
  LearnedPeaks peaks_;
};

}  // namespace berth
