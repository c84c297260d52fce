#include "queue/runner/verdict.hpp"

#include <sys/wait.h>

#include <csignal>
#include <cstring>

namespace berth {
namespace {

using EndedBy = Outcome::EndedBy;

void conclude(Job& job, JobState state, std::string reason, std::string detail) {
  job.state = state;
  job.reason = std::move(reason);
  job.detail = std::move(detail);
}

std::string peak_in_words(const Job& job) {
  const std::string granted = format_bytes(job.granted_bytes.value_or(0));
  if (!job.peak_bytes) return formatted("on a lease of {}", granted);
  return formatted("at a peak of {} on a lease of {}", format_bytes(*job.peak_bytes), granted);
}

void explain_failure(Job& job, const Evidence& evidence) {
  const AttemptRecord& record = *evidence.record;
  const Outcome& outcome = record.outcome;
  const auto failed = [&](const char* reason, std::string detail) {
    conclude(job, JobState::failed, reason, std::move(detail));
  };
  if (record.folder_is_gone) return failed("no_folder", record.why);
  if (outcome.start_error != 0) return failed("cannot_run", record.why);
  if (outcome.ended_by == EndedBy::time_limit) return failed("time_limit", "it reached its time limit");
  if (outcome.ended_by == EndedBy::overrun)
    return failed("out_of_memory", "out of memory: ended for an overrun, " + peak_in_words(job));
  if (outcome.ended_by == EndedBy::ram_overrun) return failed("out_of_ram", record.why);
  if (outcome.ended_by == EndedBy::signal_to_keeper)
    return failed("terminated", "it was told to end from outside berth, as at a logout or a shutdown");
  if (evidence.found_gpu_in_use) return failed("gpu_in_use", "it found the GPU in use");
  if (evidence.told_of_out_of_memory) return failed("out_of_memory", "out of memory " + peak_in_words(job));
  if (!WIFSIGNALED(outcome.wait_status))
    return failed("exit", formatted("exit status {}", outcome.exit_status()));
  const int signal = WTERMSIG(outcome.wait_status);
  failed("signal", formatted("signal {} ({}){}", signal, strsignal(signal),
                             signal == SIGKILL ? ", as when the host has no RAM left" : ""));
}

void explain_end(Job& job, const Evidence& evidence) {
  if (!evidence.was_seen_to_end()) {
    return conclude(job, JobState::lost, "unseen",
                    evidence.is_from_earlier_boot ? "the host restarted while it ran, so nobody saw its end"
                                                  : "its keeper was killed, so nobody saw its end");
  }
  const AttemptRecord& record = *evidence.record;
  job.ended_ms = record.ended_ms;
  job.peak_bytes = record.outcome.peak;
  if (!record.folder_is_gone) job.exit_code = record.outcome.exit_status();
  if (record.outcome.ended_by == EndedBy::cancel)
    return conclude(job, JobState::cancelled, "cancelled", record.why);
  if (!record.outcome.succeeded() || evidence.found_gpu_in_use) return explain_failure(job, evidence);
  if (record.outcome.overran) return conclude(job, JobState::succeeded, "overrun", "it overran its lease");
  conclude(job, JobState::succeeded, "", "");
}

void queue_again(Job& job) {
  job.state = JobState::queued;
  job.started_ms = job.ended_ms = std::nullopt;
  job.exit_code.reset();
  job.granted_bytes.reset();
}

}  // namespace

Measurement Evidence::measurement(const Job& job) const {
  return record->outcome.measurement(job.granted_bytes.value_or(0), attempt.has_whole_device,
                                     told_of_out_of_memory);
}

void pass_verdict(StoredJob& stored, const Evidence& evidence, std::uint32_t retries, std::int64_t now_ms) {
  Job& job = stored.job;
  job.ended_ms = now_ms;
  if (evidence.never_started()) {
    --job.attempts;
    queue_again(job);
  } else {
    explain_end(job, evidence);
  }
  if (evidence.attempt.is_cancelled && job.state != JobState::succeeded) {
    job.ended_ms = job.ended_ms.value_or(now_ms);
    return conclude(job, JobState::cancelled, "cancelled",
                    job.started_ms ? "while it ran" : "while it waited");
  }
  if (job.state != JobState::failed && job.state != JobState::lost) return;

  const bool may_grow = job.auto_size && job.reason == "out_of_memory";
  if (const auto larger =
          may_grow ? larger_size(evidence.measurement(job), stored.enlargements) : std::nullopt) {
    ++stored.enlargements;
    job.size = larger;
    job.size_from = formatted("enlarged: {} was too little", format_bytes(job.granted_bytes.value_or(0)));
  } else if (stored.retries_used < retries) {
    ++stored.retries_used;
  } else {
    return;
  }
  stored.ready_ms = now_ms;
  queue_again(job);
}

}  // namespace berth
