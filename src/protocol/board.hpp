#pragma once

#include <string>
#include <vector>

#include "os/mark.hpp"
#include "os/process.hpp"
#include "scheduler/request.hpp"

namespace berth {

// What a broker publishes for the host's other brokers. docs/internals/board.md has the rules. Every user can
// read it, so it has no name or command. Ids are the publisher's own.

constexpr int kBoardFormat = 1;
constexpr size_t kMaxEntryBytes = 256U << 10U;
/// A broker that has more leases publishes the rest as one for each device.
constexpr size_t kMaxEntryLeases = 256;
constexpr size_t kMaxEntryWaiters = 16;
constexpr size_t kMaxEntryProcesses = 32;

struct BoardHold {
  /// A GPU's UUID, or the name of the host's memory.
  std::string device;
  Bytes bytes = 0;
  /// What its job has been allowed to hold, if that is more.
  Bytes grown = 0;
  /// Only for host memory, where no driver lists another user's processes.
  Bytes used = 0;

  bool operator==(const BoardHold&) const = default;
};

struct BoardLease {
  LeaseId id = 0;
  Terms terms;
  int priority = 0;
  std::vector<BoardHold> holds;
  BoardHold ram;
  Time arrived;
  Time started;
  Course course = Course::runs;
  std::optional<WayOffer> offer;
  /// It is a server that has unloaded.
  bool yielded = false;
  /// Once its broker is silent, it lasts while one of these lives, or carries the token as its mark.
  std::vector<ProcessId> processes;
  Token token = 0;
  /// It lasts until then whatever its processes do: a reservation, or a job that has yet to be started.
  Time lasts_until;
  /// The load and the cores that it counts for, and the host memory that it has yet to take.
  Appetite appetite;

  bool operator==(const BoardLease&) const = default;
};

struct BoardWaiter {
  LeaseId id = 0;
  Terms terms;
  int priority = 0;
  std::uint32_t gpus = 1;
  /// Those that it could use, or those that are protected for it.
  std::vector<std::string> devices;
  bool is_protected = false;
  Bytes ram_bytes = 0;
  Time arrived;
  /// Among its own user's waiters it counts as having arrived this much later. So other brokers expect those
  /// in the order of their groups' turns, without knowing of groups.
  Duration set_back{};

  bool operator==(const BoardWaiter&) const = default;
};

/// The wish that a lease of another broker makes way. That broker decides.
struct BoardAsk {
  /// The name of that broker's entry.
  std::string broker;
  LeaseId lease = 0;
  Way way = Way::preempt;
  /// The asker's own claim that needs it.
  LeaseId claim = 0;

  bool operator==(const BoardAsk&) const = default;
};

struct BoardBooking {
  LeaseId id = 0;
  Uid uid = 0;
  std::vector<BoardHold> holds;
  bool exclusive = false;
  /// Since 1970.
  std::int64_t starts_ms = 0;
  std::int64_t ends_ms = 0;

  bool operator==(const BoardBooking&) const = default;
};

struct BoardEntry {
  int format = 0;
  /// Its times and processes mean something only in this boot, and its pids only in this namespace.
  std::string boot;
  std::uint64_t pid_namespace = 0;
  ProcessId broker;
  /// A broker that has leases or waiters writes its entry at least once a second.
  Time written;
  std::vector<BoardLease> leases;
  std::vector<BoardWaiter> waiters;
  /// All that wait, although `waiters` has only the first.
  std::uint64_t waiting_count = 0;
  std::vector<BoardAsk> asks;
  std::vector<BoardBooking> bookings;

  bool operator==(const BoardEntry&) const = default;
};

[[nodiscard]] std::string encode_entry(const BoardEntry& entry);
/// The text is another user's, so every count, size and time in the result is within its limit. The error
/// reads on from "its entry".
[[nodiscard]] Result<BoardEntry> parse_entry(std::string_view text);

}  // namespace berth
