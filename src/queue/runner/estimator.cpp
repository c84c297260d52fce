#include "queue/runner/estimator.hpp"

#include <algorithm>

namespace berth {

const Estimator::Sweep& Estimator::sweep_of(JobId submission) {
  const auto [entry, is_new] = sweeps_.try_emplace(submission);
  Sweep& sweep = entry->second;
  if (!is_new) return sweep;
  const JobRange members = store_.submissions.jobs_of(submission);
  if (members.count() == 1) return sweep;
  sweep.typical_ms = store_.jobs.typical_run_ms(members);
  sweep.first_queued = store_.jobs.first_in(members, any_of(JobState::queued)).value_or(0);
  for (const Job& job : store_.jobs.list({{members}, any_of(JobState::running)}))
    sweep.ages_ms.push_back(now_ms_ - job.latest.started_ms.value_or(now_ms_));
  std::ranges::sort(sweep.ages_ms, std::greater{});
  return sweep;
}

std::optional<Estimate> Estimator::estimate(const ListedJob& job, Duration time_limit) {
  if (job.state != JobState::running && job.state != JobState::queued) return std::nullopt;
  const Sweep& sweep = sweep_of(job.submission);
  std::optional<std::int64_t> limit_ms;
  if (time_limit != kForever) limit_ms = time_limit / std::chrono::milliseconds(1);
  std::optional<std::int64_t> length_ms = limit_ms;
  if (sweep.typical_ms) length_ms = std::min(*sweep.typical_ms, limit_ms.value_or(INT64_MAX));
  if (job.state == JobState::running) {
    const std::int64_t age_ms = now_ms_ - job.latest.started_ms.value_or(now_ms_);
    // Once it has run for longer than its fellows did, they say nothing more about it.
    if (length_ms < age_ms) length_ms = limit_ms;
    return length_ms ? std::optional(Estimate{-age_ms, -age_ms, length_ms}) : std::nullopt;
  }
  if (const std::int64_t wait_ms = store_.submissions.get(job.submission)->not_before_ms - now_ms_;
      wait_ms > 0)
    return job.index ? std::nullopt : std::optional(Estimate{wait_ms, wait_ms, length_ms});
  if (!length_ms || sweep.ages_ms.empty()) return std::nullopt;
  // Each of the sweep's running jobs is taken to be followed by the next in line, for as long as there are
  // any.
  const auto start_of = [&](JobId id) {
    const JobId place = id - sweep.first_queued;
    const std::int64_t first_end_ms =
        std::max<std::int64_t>(*length_ms - sweep.ages_ms[place % sweep.ages_ms.size()], 0);
    return first_end_ms + static_cast<std::int64_t>(place / sweep.ages_ms.size()) * *length_ms;
  };
  return Estimate{start_of(job.id), start_of(job.last_id), length_ms};
}

}  // namespace berth
