#include "job/verdict.hpp"

#include <sys/wait.h>

#include <cstring>
#include <tuple>

namespace berth {

namespace {

std::pair<Reason, std::string> why_it_failed(const Outcome& outcome, Bytes granted) {
  const std::string on_lease =
      formatted("{}on a lease of {}",
                outcome.peak_bytes ? formatted("at a peak of {} ", format_bytes(*outcome.peak_bytes)) : "",
                format_bytes(granted));
  // Whatever it exited with, it has not finished: a job that saves its work on the signal exits with 0.
  if (is_preemption(outcome.ended_by)) return {Cause::preempted, "it was preempted"};
  if (outcome.folder_is_gone) return {Cause::no_folder, outcome.why};
  if (outcome.start_error != 0) return {Cause::cannot_run, outcome.why};
  if (outcome.ended_by == Cause::time_limit) return {Cause::time_limit, "it reached its time limit"};
  if (outcome.ended_by == Cause::overrun)
    return {Cause::out_of_memory, "out of memory: ended for an overrun, " + on_lease};
  if (outcome.ended_by == Cause::out_of_ram) return {Cause::out_of_ram, outcome.why};
  if (outcome.ended_by == Cause::terminated)
    return {Cause::terminated, "it was told to end from outside berth, as at a logout or a shutdown"};
  if (outcome.found_gpu_in_use) return {Cause::gpu_in_use, "it found the GPU in use"};
  if (outcome.was_crowded_out()) {
    return {Cause::out_of_memory, formatted("out of memory inside its lease of {}, because {}",
                                            format_bytes(granted), outcome.shortfall.taken_by)};
  }
  if (outcome.shortfall.refused_bytes)
    return {Cause::out_of_memory, "out of memory: " + explain_refusal(outcome.shortfall, granted)};
  if (outcome.ran_out_of_memory()) return {Cause::out_of_memory, "out of memory " + on_lease};
  if (!WIFSIGNALED(outcome.wait_status))
    return {Cause::exit, formatted("exit status {}", outcome.exit_status())};
  const int signal = WTERMSIG(outcome.wait_status);
  return {Cause::signal, formatted("signal {} ({}){}", signal, strsignal(signal),
                                   signal == SIGKILL ? ", as when the host has no RAM left" : "")};
}

// Such a job would only fail again, since no later attempt can have more.
bool needs_more_than_its_maximum(const Outcome& outcome, Bytes granted, Bytes max_bytes) {
  return max_bytes != 0 && (granted >= max_bytes || outcome.shortfall.refused_bytes > max_bytes);
}

}  // namespace

JobState judge(const Outcome& outcome, Attempt& attempt) {
  static_cast<Observations&>(attempt) = static_cast<const Observations&>(outcome);
  attempt.peak_is_partial = outcome.peak_is_partial && outcome.peak_bytes;
  attempt.exit_code = outcome.folder_is_gone ? std::nullopt : std::optional(outcome.exit_status());
  if (outcome.shortfall.grown_to) attempt.granted_bytes = outcome.shortfall.grown_to;
  const Bytes granted = attempt.granted_bytes.value_or(0);
  if (outcome.ended_by == Cause::cancelled || outcome.ended_by == Cause::idle) {
    attempt.explain(outcome.ended_by, outcome.why);
    return JobState::cancelled;
  }
  if (!outcome.succeeded() || outcome.found_gpu_in_use) {
    std::tie(attempt.reason, attempt.detail) = why_it_failed(outcome, granted);
    return JobState::failed;
  }
  attempt.explain(Cause::none, "");
  if (outcome.overran) attempt.explain(Cause::overrun, "it overran its lease");
  // A pipeline has the status of its last command, which is seldom the one that was refused.
  if (outcome.shortfall.refused_bytes)
    attempt.explain(Cause::refused,
                    "it exited with 0 just after " + explain_refusal(outcome.shortfall, granted));
  return JobState::succeeded;
}

std::string memory_it_lacked(const Outcome& outcome, Bytes granted) {
  Attempt attempt;
  attempt.granted_bytes = granted;
  std::ignore = judge(outcome, attempt);
  const bool lacked_memory = attempt.reason == Cause::out_of_memory || attempt.reason == Cause::out_of_ram ||
                             attempt.reason == Cause::refused;
  return lacked_memory ? attempt.detail : "";
}

bool plan_rerun(const Outcome& outcome, const Measurement& run, const JobSpec& spec, Progress& job) {
  Reruns& reruns = job.reruns;
  const auto count_up_to = [](std::uint32_t most, std::uint32_t& count) {
    if (count >= most) return false;
    ++count;
    return true;
  };
  if (is_preemption(outcome.ended_by)) {
    ++reruns.preemptions;
    if (outcome.ended_by != Cause::preempted) ++reruns.by_hand;
    return true;
  }
  const Reason reason = job.latest.reason;
  // A job that was over its lease may have written its out-of-memory error to a log of its own.
  const bool lacked_memory =
      reason == Cause::out_of_memory ||
      (outcome.overran && !outcome.has_other_error && (reason == Cause::exit || reason == Cause::signal));
  if (outcome.was_crowded_out()) {
    // With either of these, its owner has said that it is safe to run again.
    const bool is_repeatable = spec.retries > 0 || spec.request.terms.preemptible;
    if (((job.auto_size && lacked_memory) || (is_repeatable && outcome.shortfall.taken_by_job)) &&
        count_up_to(kMaxRerunsAtSameSize, reruns.at_same_size))
      return true;
  } else if (job.auto_size && lacked_memory &&
             !needs_more_than_its_maximum(outcome, run.granted, spec.request.extras.max_bytes)) {
    if (const auto larger = larger_size(run, reruns.enlargements)) {
      ++reruns.enlargements;
      job.size = larger;
      job.size_from = {SizeOrigin::Kind::enlarged, formatted("{} was too little", format_bytes(run.granted))};
      return true;
    }
  }
  return count_up_to(spec.retries, reruns.retries);
}

}  // namespace berth
