#pragma once

#include <cstdint>
#include <string>

#include "base/names.hpp"
#include "base/units.hpp"

namespace berth {

/// Why a job or its lease ended, or is being ended. It also has the reasons to wait that only a job has.
/// Keepers' records store it by number, so it is only ever added to.
enum class Cause : std::uint8_t {
  none,
  // Why berth ended a job.
  time_limit,
  overrun,
  cancelled,
  /// Its keeper got a signal, as at a logout.
  terminated,
  /// It used more host memory than it had reserved.
  out_of_ram,
  preempted,
  /// It was preempted by `berth requeue`.
  requeued,
  idle,
  // Why else it did not succeed.
  exit,
  signal,
  out_of_memory,
  gpu_in_use,
  no_folder,
  cannot_run,
  unseen,
  // Why the broker took a lease back: its holder had gone without a word, or its time to live was over.
  dead,
  expired,
  // What is odd about a job that runs or has succeeded, beside `idle` and `overrun`.
  lingering,
  refused,
  // Why a job waits.
  order,
  at_once,
  not_before,
  no_broker,
  store,
  dependency,
  slurm,
  node,
  host,
  // Why berth ended a job, again.
  /// It is a server, and `berth serve` has stopped it.
  stopped,
  /// It was preempted for a server, which does not count towards max_preemptions.
  preempted_for_server,
};
constexpr auto names_of(Cause /*cause*/) {
  return names("", "time_limit", "overrun", "cancelled", "terminated", "out_of_ram", "preempted", "requeued",
               "idle", "exit", "signal", "out_of_memory", "gpu_in_use", "no_folder", "cannot_run", "unseen",
               "dead", "expired", "lingering", "refused", "order", "at_once", "not_before", "no_broker",
               "store", "dependency", "slurm", "node", "host", "stopped", "preempted_for_server");
}
constexpr Cause if_unknown(Cause /*cause*/) { return Cause::terminated; }

/// The job is to be queued again.
constexpr bool is_preemption(Cause cause) {
  return cause == Cause::preempted || cause == Cause::requeued || cause == Cause::preempted_for_server;
}

/// The broker's decision that a lease is to end.
struct EndOrder {
  Cause cause = Cause::cancelled;
  /// For the job's stderr.
  std::string why;
  /// When its job should be gone. What is left of a preempted job is killed then.
  Time grace_ends;

  bool operator==(const EndOrder&) const = default;
};

/// The causes of an end, in the few classes that are counted. The history stores it by number, so it is only
/// ever added to.
enum class LeaseOutcome : std::uint8_t {
  unknown,
  succeeded,
  failed,
  cancelled,
  time_limit,
  preempted,
  idle,
  stopped
};
constexpr auto names_of(LeaseOutcome /*outcome*/) {
  return names("unknown", "succeeded", "failed", "cancelled", "time_limit", "preempted", "idle", "stopped");
}
constexpr LeaseOutcome if_unknown(LeaseOutcome /*outcome*/) { return LeaseOutcome::unknown; }

constexpr LeaseOutcome outcome_for(Cause cause) {
  switch (cause) {
    case Cause::none: return LeaseOutcome::succeeded;
    case Cause::cancelled:
    case Cause::terminated: return LeaseOutcome::cancelled;
    case Cause::time_limit: return LeaseOutcome::time_limit;
    case Cause::preempted:
    case Cause::preempted_for_server:
    case Cause::requeued: return LeaseOutcome::preempted;
    case Cause::idle: return LeaseOutcome::idle;
    case Cause::stopped: return LeaseOutcome::stopped;
    case Cause::unseen:
    case Cause::dead:
    case Cause::expired: return LeaseOutcome::unknown;
    default: return LeaseOutcome::failed;
  }
}

}  // namespace berth
