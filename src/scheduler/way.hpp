#pragma once

#include <compare>
#include <cstdint>

#include "base/names.hpp"
#include "base/units.hpp"

namespace berth {

/// The ways in which memory can be freed for a waiter. The planner prefers those that come first.
enum class Way : std::uint8_t {
  /// A server frees its model, and keeps its process and its lease.
  unload,
  /// A server of `berth serve` is stopped that has been idle for its `keep`.
  stop_unused,
  /// A preemptible job is ended, and queued again.
  preempt,
  /// Such a server is stopped although it has been used more recently.
  stop_idle,
  /// Such a server has had its turn. It finishes the requests that it has, and is then stopped.
  stop_busy,
  /// A lease that has been idle for too long is ended for good.
  end_idle,
};
constexpr int kWayCount = 6;

constexpr bool stops_server(Way way) {
  return way == Way::stop_unused || way == Way::stop_idle || way == Way::stop_busy;
}
constexpr auto names_of(Way /*way*/) {
  return names("unload", "stop_unused", "preempt", "stop_idle", "stop_busy", "end_idle");
}

/// A way in which a lease can make way just now. Preemption needs no offer, since it is in the lease's terms.
struct WayOffer {
  Way way = Way::unload;
  /// The offer is not taken up for a waiter that gives up sooner than this.
  Duration takes{};
  /// Of the servers that can be stopped in the same way, those for which this is earliest are chosen.
  Time last_used;

  bool operator==(const WayOffer&) const = default;
};

enum class Course : std::uint8_t {
  runs,
  /// Its job has been told to end, so nobody else need make way for its memory.
  leaves,
  /// It is a server that has been told to unload.
  unloads,
  /// It was told to end and did not, so nobody plans on that any more.
  is_stuck,
  /// It is no lease yet. It keeps memory for the waiter of that id, while jobs make way for that waiter.
  is_claim,
};

constexpr auto names_of(Course /*course*/) { return names("runs", "leaves", "unloads", "stuck", "claim"); }

constexpr Course course_after(Way way) { return way == Way::unload ? Course::unloads : Course::leaves; }

}  // namespace berth
