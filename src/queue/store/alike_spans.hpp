#pragma once

#include <map>
#include <optional>

#include "queue/job.hpp"

namespace berth {

/// Remembers runs of jobs that differ only by their index, so that a listing can show a million of them as
/// one row without reading them. It is only a cache: whoever changes jobs must first cut() around them.
class AlikeSpans {
 public:
  struct Span {
    JobRange jobs;
    std::int64_t index_step = 0;
  };

  void add(Span span);
  /// No span reaches across either end of `jobs` afterwards.
  void cut(JobRange jobs);
  void remove(JobRange jobs);
  [[nodiscard]] std::optional<Span> around(JobId job) const;

 private:
  void cut_before(JobId job);

  /// By their last jobs.
  std::map<JobId, Span> spans_;
};

}  // namespace berth
