#include "queue/runner/queue_reporter.hpp"

#include "base/text.hpp"
#include "os/clock.hpp"
#include "os/local_time.hpp"

namespace berth {
namespace {

constexpr Duration kShortestReportInterval = std::chrono::milliseconds(250);
// Reports of a long queue come less often, so that they take at most this part of the runner's time.
constexpr int kRestPerReportTime = 50;
constexpr Duration kLongestReportInterval = std::chrono::seconds(2);
constexpr Duration kPauseWithoutBroker = std::chrono::seconds(2);

}  // namespace

QueueReporter::QueueReporter(EventLoop& loop, JobStore& store, std::uint32_t queue)
    : store_(store), queue_(queue) {
  session_.watch_with(loop, [this] {
    // Only a broker that is too old for reports answers them, and its refusal needs no action.
    while (session_.receive()) {
    }
    if (!session_.is_connected()) has_news_ = true;
  });
}

void QueueReporter::on_committed(const std::vector<JobEvent>& events) {
  has_news_ = true;
  for (const JobEvent& event : events) {
    auto sweep = listed_.upper_bound(event.jobs.first);
    if (sweep != listed_.begin()) --sweep;
    for (; sweep != listed_.end() && sweep->first <= event.jobs.last; ++sweep) {
      const JobRange shared{std::max(sweep->first, event.jobs.first),
                            std::min(sweep->second.last_job, event.jobs.last)};
      if (shared.first > shared.last) continue;
      if (event.from) sweep->second.tally[*event.from] -= shared.count();
      sweep->second.tally[event.to] += shared.count();
    }
  }
}

// Other users see this, so it names no job and no command.
std::string QueueReporter::why_held_back(JobRange jobs, const Tally& tally) {
  if (tally.of(any_of(JobState::queued, JobState::blocked)) == 0)
    return tally.of(any_of(JobState::held)) > 0 ? "it is held; `berth resume` lets it start" : "";
  const auto submission = store_.submissions.get(jobs.first);
  if (!submission->slurm_folder.empty()) return "it waits in Slurm";
  if (tally.of(any_of(JobState::queued)) == 0) return "it waits for other jobs to end";
  if (submission->not_before_ms > wall_clock_ms(monotonic_now()))
    return "it starts no earlier than " + local_time_with_zone(submission->not_before_ms);
  return submission->at_once == 0 ? "" : formatted("it runs at most {} at once", submission->at_once);
}

QueuedWork QueueReporter::row_of(JobRange jobs, const Tally& tally, JobId unfinished) {
  const Job job = store_.jobs.get(unfinished).job;
  const bool has_bytes = job.size && job.size->unit == Size::Unit::bytes;
  const bool has_succeeded = tally.of(any_of(JobState::succeeded)) > 0;
  const auto run_ms = has_succeeded ? store_.jobs.typical_run_ms(jobs) : std::nullopt;
  return {.first_job = jobs.first,
          .last_job = jobs.last,
          .name = job.name,
          .bytes = has_bytes ? std::optional(job.size->amount) : std::nullopt,
          .gpus = job.gpus,
          .running = tally.of(any_of(JobState::running)),
          .queued = tally.of(any_of(JobState::queued, JobState::blocked)),
          .held = tally.of(any_of(JobState::held)),
          .succeeded = tally.of(any_of(JobState::succeeded)),
          .failed = tally.of(any_of(JobState::failed, JobState::lost)),
          .cancelled = tally.of(any_of(JobState::cancelled)),
          .detail = why_held_back(jobs, tally),
          .typical_run = run_ms ? std::optional<Duration>(std::chrono::milliseconds(*run_ms)) : std::nullopt};
}

QueueReport QueueReporter::make_report() {
  QueueReport report{queue_, store_.jobs.count(any_of(JobState::queued, JobState::blocked)),
                     store_.jobs.count(any_of(JobState::held))};
  std::map<JobId, Sweep> listed;
  for (JobRange rest; report.work.size() < kMaxQueuedWork;) {
    const auto unfinished = store_.jobs.first_in(rest, kUnfinished);
    if (!unfinished) break;
    const JobRange jobs = store_.submissions.jobs_of(store_.jobs.get(*unfinished).job.submission);
    const auto known = listed_.find(jobs.first);
    const Sweep& sweep = listed[jobs.first] =
        known != listed_.end() ? known->second : Sweep{jobs.last, store_.jobs.tally({jobs})};
    report.work.push_back(row_of(jobs, sweep.tally, *unfinished));
    rest.first = std::max(jobs.last, *unfinished) + 1;
  }
  listed_ = std::move(listed);
  return report;
}

void QueueReporter::report_now() {
  if (!has_news_) return;
  const Time began = monotonic_now();
  // A job that is ready has the runner start a broker just now.
  rested_ = began +
            (store_.jobs.count(any_of(JobState::queued)) > 0 ? kShortestReportInterval : kPauseWithoutBroker);
  if (!session_.is_connected()) session_.use_paths(client_paths());
  if (!session_.is_connected() && !session_.connect()) {
    // A broker that starts later knows of no job, which is right for an empty queue.
    has_news_ = store_.jobs.count(kUnfinished) > 0;
    return;
  }
  const QueueReport report = make_report();
  session_.tell(report);
  has_news_ = !session_.is_connected();
  // An open connection would keep the broker from ending when it is idle.
  if (report.work.empty()) session_.hang_up_until(kLongAgo);
  const Time now = monotonic_now();
  rested_ =
      now + std::clamp(kRestPerReportTime * (now - began), kShortestReportInterval, kLongestReportInterval);
}

void QueueReporter::advance(Time now) {
  if (now >= next_deadline()) report_now();
}

Time QueueReporter::next_deadline() const { return has_news_ ? rested_ : kNever; }

}  // namespace berth
