#pragma once

#include "base/names.hpp"
#include "berth/health.hpp"
#include "berth/pressure.hpp"

namespace berth {

enum class EventKind : std::uint8_t {
  granted,
  released,
  pressure,
  overrun,
  fault,
  fenced,
  drained,
  resumed,
  unreachable,
  reachable,
  gate,
  on_demand,
  regrowth,
  overdue,
  capped,
  preempted,
  booking,
  /// Only a user's runner raises this, for that user's own commands.
  job_ended,
  foreign,
  idle,
  /// A kind that only a later broker knows.
  unknown,
};
constexpr auto names_of(EventKind /*kind*/) {
  return names("granted", "released", "pressure", "overrun", "fault", "fenced", "drained", "resumed",
               "unreachable", "reachable", "gate", "on_demand", "regrowth", "overdue", "capped", "preempted",
               "booking", "job_ended", "foreign", "idle", "unknown");
}
constexpr EventKind if_unknown(EventKind /*kind*/) { return EventKind::unknown; }

constexpr auto names_of(DeviceState /*state*/) { return names("open", "drained", "fenced", "unreachable"); }
constexpr DeviceState if_unknown(DeviceState /*state*/) { return DeviceState::unreachable; }

constexpr auto names_of(Pressure /*level*/) {
  return names("normal", "warning", "critical", "out_of_memory");
}
constexpr Pressure if_unknown(Pressure /*level*/) { return Pressure::critical; }

}  // namespace berth
