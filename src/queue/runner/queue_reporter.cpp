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
    // Reports have no answers, so this only notices the end of the connection.
    while (session_.receive()) {
    }
    if (!session_.is_connected()) has_news_ = true;
  });
}

void QueueReporter::on_committed(const std::vector<JobEvent>& events) {
  has_news_ = true;
  if (listed_.empty()) return;
  // Neither `berth clean` nor `berth change` makes events.
  const std::uint64_t stored = store_.jobs.count(kAnyState);
  if (std::exchange(stored_jobs_, stored) > stored) listed_.clear();
  if (events.empty()) {
    for (auto& [first, sweep] : listed_) sweep.outline.reset();
  }
  for (const JobEvent& event : events) {
    auto sweep = listed_.upper_bound(event.jobs.first);
    if (sweep != listed_.begin()) --sweep;
    for (; sweep != listed_.end() && sweep->first <= event.jobs.last; ++sweep) {
      event.count_in(sweep->second.tally, {sweep->first, sweep->second.last_job});
      sweep->second.outline.reset();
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

// Other users see this too.
std::string QueueReporter::why_some_never_ran(JobRange jobs) {
  const auto id = store_.jobs.first_in(jobs, kUnsuccessful);
  const Job job = id ? store_.jobs.get(*id).job : Job();
  if (!id || job.attempts > 0) return "";
  const std::string subject = jobs.count() == 1 ? "it" : formatted("job {}", *id);
  if (job.state == JobState::cancelled) return subject + " was cancelled before it started";
  return subject + (job.latest.reason == Cause::dependency
                        ? " never started, since a job that it depended on did not succeed"
                        : " could not be started");
}

QueuedWork QueueReporter::row_of(JobRange jobs, Sweep& sweep, JobId member) {
  const Job job = store_.jobs.get(member).job;
  const Tally& tally = sweep.tally;
  const bool has_ended = tally.of(kUnfinished) == 0;
  if (!sweep.outline)
    sweep.outline = store_.jobs.outline({member, jobs.last}, has_ended ? kAnyState : kUnfinished);
  const auto& [least_bytes, most_bytes, last_end_ms] = *sweep.outline;
  const bool has_succeeded = !has_ended && tally.of(any_of(JobState::succeeded)) > 0;
  const auto run_ms = has_succeeded ? store_.jobs.typical_run_ms(jobs) : std::nullopt;
  return {.first_job = jobs.first,
          .last_job = jobs.last,
          .name = job.name,
          .bytes = least_bytes,
          .gpus = job.gpus,
          .running = tally.of(any_of(JobState::running)),
          .queued = tally.of(any_of(JobState::queued, JobState::blocked)),
          .held = tally.of(any_of(JobState::held)),
          .succeeded = tally.of(any_of(JobState::succeeded)),
          .failed = tally.of(any_of(JobState::failed, JobState::lost)),
          .cancelled = tally.of(any_of(JobState::cancelled)),
          .detail = has_ended ? why_some_never_ran(jobs) : why_held_back(jobs, tally),
          .typical_run = run_ms ? std::optional<Duration>(std::chrono::milliseconds(*run_ms)) : std::nullopt,
          .group = store_.submissions.get(jobs.first)->request.extras.group_if_any(),
          .largest_bytes = most_bytes > least_bytes ? most_bytes : std::nullopt,
          .ended_ms = has_ended ? std::optional(last_end_ms.value_or(job.queued_ms)) : std::nullopt};
}

QueueReporter::Sweep& QueueReporter::list(JobRange jobs, Sweeps& listed) {
  const auto known = listed_.find(jobs.first);
  return listed[jobs.first] =
             known != listed_.end() ? known->second : Sweep{jobs.last, store_.jobs.tally({jobs})};
}

void QueueReporter::add_ended(QueueReport& report, Sweeps& listed) {
  constexpr size_t kSubmissionsSearched = 1000;
  // Each kind has its own share, so that many single jobs do not push a sweep out.
  size_t sweeps = 0;
  size_t singles = 0;
  for (const JobRange& jobs : store_.submissions.latest(kSubmissionsSearched)) {
    size_t& count = jobs.count() > 1 ? sweeps : singles;
    if (count == kMaxEndedWork / 2 || listed.contains(jobs.first) || store_.jobs.first_in(jobs, kUnfinished))
      continue;
    const auto member = store_.jobs.first_in(jobs, kFinished);
    if (!member) continue;
    ++count;
    report.ended.push_back(row_of(jobs, list(jobs, listed), *member));
  }
}

QueueReport QueueReporter::make_report() {
  QueueReport report{queue_, store_.jobs.count(any_of(JobState::queued, JobState::blocked)),
                     store_.jobs.count(any_of(JobState::held)), store_.jobs.count(any_of(JobState::queued))};
  Sweeps listed;
  for (JobRange rest; report.work.size() < kMaxQueuedWork;) {
    const auto unfinished = store_.jobs.first_in(rest, kUnfinished);
    if (!unfinished) break;
    const JobRange jobs = store_.submissions.jobs_of(store_.jobs.get(*unfinished).job.submission);
    report.work.push_back(row_of(jobs, list(jobs, listed), *unfinished));
    rest.first = std::max(jobs.last, *unfinished) + 1;
  }
  add_ended(report, listed);
  listed_ = std::move(listed);
  stored_jobs_ = store_.jobs.count(kAnyState);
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
    // With no job left to run, it is not worth waiting for a broker.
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
