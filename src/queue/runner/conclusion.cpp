#include "queue/runner/conclusion.hpp"

#include "job/verdict.hpp"

namespace berth {

namespace {

// The monotonic clock gives the run time, so that setting the date does not change it.
std::int64_t end_time_ms(const Job& job, const Evidence& evidence) {
  const AttemptRecord& record = *evidence.record;
  if (record.ended_at == Time() || evidence.attempt.started == Time()) return record.ended_ms;
  return job.latest.started_ms.value_or(0) +
         (record.ended_at - evidence.attempt.started) / std::chrono::milliseconds(1);
}

void queue_again(Job& job) {
  job.state = JobState::queued;
  job.latest.started_ms = job.latest.ended_ms = std::nullopt;
  job.latest.exit_code.reset();
  job.latest.granted_bytes.reset();
  job.latest.code.clear();
}

// Returns whether it runs again.
bool note_end(Job& job, const Evidence& evidence, const JobSpec& spec, std::int64_t now_ms) {
  const bool was_seen = evidence.was_seen_to_end();
  const Outcome outcome = evidence.record.value_or(AttemptRecord()).outcome;
  Attempt& attempt = job.latest;
  const Measurement run =
      outcome.measurement(attempt.granted_bytes.value_or(0), evidence.attempt.has_whole_device);
  job.state = judge(outcome, attempt);
  attempt.ended_ms = was_seen ? end_time_ms(job, evidence) : now_ms;
  if (!was_seen) attempt.exit_code.reset();
  // A job that had been told to make way would have been queued again however it ended.
  if (!was_seen && !is_preemption(outcome.ended_by)) {
    job.state = JobState::lost;
    attempt.explain(Cause::unseen, evidence.is_from_earlier_boot
                                       ? "the host restarted while it ran, so nobody saw its end"
                                       : "its keeper was killed, so nobody saw its end");
  }
  if (evidence.attempt.is_cancelled && job.state != JobState::succeeded) {
    job.state = JobState::cancelled;
    attempt.explain(Cause::cancelled, "while it ran");
  }
  if (job.state != JobState::failed) attempt.last_error.clear();
  if (was_seen && evidence.record->has_no_log && job.attempts == 1) {
    // It does not count as an attempt, so that the next is the first again, and checks the file anew.
    job.attempts = 0;
    attempt = {{}, attempt.reason, attempt.detail, std::nullopt, attempt.ended_ms, attempt.exit_code};
    return false;
  }
  return is_in(job.state, any_of(JobState::failed, JobState::lost)) && plan_rerun(outcome, run, spec, job);
}

}  // namespace

std::optional<Job> conclude(Job& job, const Evidence& evidence, const JobSpec& spec, std::int64_t now_ms) {
  if (evidence.never_started()) {
    --job.attempts;
    queue_again(job);
    if (!evidence.attempt.is_cancelled) return std::nullopt;
    job.state = JobState::cancelled;
    job.latest.ended_ms = now_ms;
    job.latest.explain(Cause::cancelled, "while it waited");
    return std::nullopt;
  }
  const bool runs_again = note_end(job, evidence, spec, now_ms);
  std::optional<Job> at_its_end = job.attempts == 0 ? std::nullopt : std::optional(job);
  if (runs_again) queue_again(job);
  return at_its_end;
}

}  // namespace berth
