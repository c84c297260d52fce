#pragma once

#include "base/names.hpp"

namespace berth {

/// Why a request waits. The scheduler's own reasons come first, from the most to the least fundamental.
enum class WaitReason : std::uint8_t {
  gate,
  drained,
  unreachable,
  compute_mode,
  foreign_memory,
  leases,
  booking,
  job_cap,
  earlier_request,
  start_alone,
  /// A paced request waits for the card's time, for cores, or for earlier jobs to show what they use.
  load,
  cpus,
  measuring,
  ram,
  quota,
  /// Jobs are making way for it.
  preemption,
  /// Nothing is known to be in its way, but a new reading has to confirm that.
  reading,
  // Only the broker gives the rest.
  starting,
  paused,
  on_demand,
  on_demand_failed,
  unknown,
};
constexpr auto names_of(WaitReason /*reason*/) {
  return names("gate", "drained", "unreachable", "compute_mode", "foreign_memory", "leases", "booking",
               "job_cap", "earlier_request", "start_alone", "load", "cpus", "measuring", "ram", "quota",
               "preemption", "reading", "starting", "paused", "on_demand", "on_demand_failed", "unknown");
}
constexpr WaitReason if_unknown(WaitReason /*reason*/) { return WaitReason::unknown; }

}  // namespace berth
