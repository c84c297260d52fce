#pragma once

#include "devices/device_kind.hpp"
#include "guards/names.hpp"
#include "protocol/lease_record.hpp"
#include "scheduler/reading.hpp"
#include "scheduler/wait_reason.hpp"

namespace berth {

// What `berth status --json` prints; docs/reference/json.md describes the fields. An unknown figure is empty.

struct ForeignHolder {
  pid_t pid = 0;
  std::optional<Uid> uid;
  std::optional<std::string> name;
  std::optional<Bytes> bytes;
  bool graphics = false;
  /// It could be an untracked lease's work. For the broker alone; it is not sent.
  bool claimable = false;
};

struct DeviceStatus {
  std::string id;
  std::uint32_t index = 0;
  std::string name;
  DeviceKind kind = DeviceKind::unknown;
  DeviceState state = DeviceState::open;
  std::optional<std::string> problem;
  std::optional<Bytes> total_bytes;
  std::optional<Bytes> capacity_bytes;
  Bytes reserved_bytes = 0;
  std::optional<Bytes> charged_bytes;
  std::optional<Bytes> used_bytes;
  std::optional<Bytes> foreign_bytes;
  std::optional<Bytes> available_bytes;
  std::optional<Pressure> pressure;
  std::vector<ForeignHolder> foreign;
  std::optional<ComputeMode> compute_mode;
};

enum class LeaseState : std::uint8_t {
  starting,
  running,
  /// Its job has been told to end.
  ending,
  /// Its command has exited, but left processes behind.
  lingering,
  /// Its keeper was killed, and its processes run on.
  orphaned,
  /// It was made with `berth reserve`.
  reserved,
  /// A program holds it through the library.
  held,
};
constexpr auto names_of(LeaseState /*state*/) {
  return names("starting", "running", "ending", "lingering", "orphaned", "reserved", "held");
}
constexpr LeaseState if_unknown(LeaseState /*state*/) { return LeaseState::running; }

struct LeaseStatus {
  LeaseId id = 0;
  std::string name;
  Uid uid = 0;
  std::optional<pid_t> pid;
  std::vector<std::string> devices;
  Bytes bytes = 0;
  std::optional<Bytes> used_bytes;
  std::optional<Bytes> peak_bytes;
  bool overrun = false;
  LeaseState state = LeaseState::running;
  LeaseId parent = 0;
  bool exclusive = false;
  bool service = false;
  Duration age{};
  Duration remaining = kForever;
  std::optional<Pressure> pressure;
  bool starting_alone = false;
  bool yielded = false;
  std::optional<std::uint64_t> job;
  Bytes ram_bytes = 0;
  std::optional<Bytes> ram_used_bytes;
  std::optional<Bytes> ram_peak_bytes;
  /// It uses more host memory than it reserved; `overrun` is then set too.
  bool ram_overrun = false;
  std::optional<std::uint32_t> queue;
  bool peak_is_partial = false;
  /// It has been held for longer than max_time_limit.
  bool is_overdue = false;
  CapState cap = CapState::off;
  /// The size that it may grow to.
  std::optional<Bytes> max_bytes;
  std::uint64_t cap_refusals = 0;
  bool preemptible = false;
  /// It has been told to make way.
  bool is_preempted = false;
  /// An estimate, or kForever where there is none.
  Duration ends_in = kForever;
};

struct WaiterStatus {
  LeaseId id = 0;
  std::string name;
  Uid uid = 0;
  std::optional<pid_t> pid;
  std::optional<Bytes> bytes;
  std::uint32_t gpus = 1;
  int priority = 0;
  LeaseId parent = 0;
  WaitReason reason = WaitReason::reading;
  std::string detail;
  Duration waited{};
  std::optional<std::uint64_t> job;
  Bytes ram_bytes = 0;
  std::optional<std::uint32_t> queue;
  bool preemptible = false;
  /// Estimates, or kForever where there is none.
  Duration starts_in = kForever;
  Duration ends_in = kForever;
};

struct BookingStatus {
  LeaseId id = 0;
  std::string name;
  Uid uid = 0;
  std::vector<std::string> devices;
  /// On each device.
  Bytes bytes = 0;
  /// Since 1970.
  std::int64_t starts_ms = 0;
  std::int64_t ends_ms = 0;
  bool exclusive = false;
  bool is_maintenance = false;
};

struct BrokerStatus {
  pid_t pid = 0;
  Uid uid = 0;
  std::string version;
  std::string socket;
  std::string config;
  /// Since 1970.
  std::int64_t started_ms = 0;
};

struct GateReport {
  bool enabled = false;
  bool in_use = false;
  /// Since 1970.
  std::optional<std::int64_t> since_ms;
  std::optional<std::int64_t> last_check_ms;
  bool probe_healthy = false;
  std::optional<std::string> closed_by;
  std::optional<std::int64_t> retry_after_s;
  std::string message;
  /// The probe's last word on stderr.
  std::optional<std::string> note;
};

enum class ReclaimReason : std::uint8_t { dead, expired };
constexpr auto names_of(ReclaimReason /*reason*/) { return names("dead", "expired"); }
constexpr ReclaimReason if_unknown(ReclaimReason /*reason*/) { return ReclaimReason::dead; }

/// A lease that the broker had to take back.
struct Reclaimed {
  LeaseId id = 0;
  std::string name;
  Uid uid = 0;
  Bytes bytes = 0;
  ReclaimReason reason = ReclaimReason::dead;
  /// Since 1970.
  std::int64_t time_ms = 0;
};

/// Submitted jobs that a user's runner has yet to show to the broker.
struct UserBacklog {
  Uid uid = 0;
  std::uint64_t jobs = 0;
};

struct RefusalCount {
  ErrorCode code = ErrorCode::system;
  std::uint64_t count = 0;
};

/// The grants that waited for at most `le_s` seconds.
struct WaitBucket {
  double le_s = 0;
  std::uint64_t count = 0;
};

/// Since the broker started.
struct Counters {
  std::uint64_t grants = 0;
  std::uint64_t overruns = 0;
  std::uint64_t preemptions = 0;
  std::uint64_t cap_refusals = 0;
  std::vector<RefusalCount> refusals;
  /// Cumulative. There is no infinite bucket: its count would be `grants`.
  std::vector<WaitBucket> wait_histogram;
  double wait_sum_s = 0;
};

/// A lease in the history.
struct EndedLease {
  LeaseId id = 0;
  std::string name;
  Uid uid = 0;
  std::optional<std::uint64_t> job;
  std::vector<std::string> devices;
  /// On each device.
  Bytes bytes = 0;
  bool exclusive = false;
  int priority = 0;
  Duration time_limit = kForever;
  /// Since 1970.
  std::int64_t arrived_ms = 0;
  std::int64_t started_ms = 0;
  std::int64_t ended_ms = 0;
  std::optional<Bytes> peak_bytes;
  bool overrun = false;
  /// No broker watched all of it, so its peak may have been higher and its end later.
  bool is_partial = false;
};

struct Status {
  BrokerStatus broker;
  std::vector<DeviceStatus> devices;
  std::vector<LeaseStatus> leases;
  std::vector<WaiterStatus> waiting;
  std::vector<Reclaimed> reclaimed;
  GateReport gate;
  std::vector<std::string> notices;
  /// While either is false, requests are refused.
  bool driver_ok = true;
  bool config_ok = true;
  /// All that wait, though `waiting` may list only the first.
  std::uint64_t waiting_count = 0;
  std::vector<UserBacklog> backlog;
  Counters counters;
  double pressure_warning = 0;
  double pressure_critical = 0;
  /// The host memory that `ram_bytes` is reserved from, while any is held or waited for.
  std::optional<DeviceStatus> ram;
  /// The earliest comes first.
  std::vector<BookingStatus> bookings;
};

}  // namespace berth
