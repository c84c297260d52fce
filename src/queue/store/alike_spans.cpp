#include "queue/store/alike_spans.hpp"

namespace berth {

void AlikeSpans::add(Span span) {
  // A shorter run is read quickly enough, and this keeps the cache small.
  constexpr std::uint64_t kShortest = 64;
  if (span.jobs.count() < kShortest) return;
  remove(span.jobs);
  spans_.emplace(span.jobs.last, span);
}

void AlikeSpans::cut_before(JobId job) {
  const auto span = around(job);
  if (!span || span->jobs.first == job) return;
  spans_.erase(span->jobs.last);
  add({{span->jobs.first, job - 1}, span->index_step});
  add({{job, span->jobs.last}, span->index_step});
}

void AlikeSpans::cut(JobRange jobs) {
  cut_before(jobs.first);
  cut_before(jobs.last + 1);
}

void AlikeSpans::remove(JobRange jobs) {
  cut(jobs);
  spans_.erase(spans_.lower_bound(jobs.first), spans_.upper_bound(jobs.last));
}

std::optional<AlikeSpans::Span> AlikeSpans::around(JobId job) const {
  const auto found = spans_.lower_bound(job);
  return found != spans_.end() && found->second.jobs.contains(job) ? std::optional(found->second)
                                                                   : std::nullopt;
}

}  // namespace berth
