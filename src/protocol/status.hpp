#pragma once

#include "devices/device_kind.hpp"
#include "guards/names.hpp"
#include "protocol/lease_record.hpp"
#include "protocol/served.hpp"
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
  /// What a new job of the user who asks could get, with the default priority and no time limit.
  std::optional<Bytes> available_bytes;
  std::optional<Pressure> pressure;
  std::vector<ForeignHolder> foreign;
  std::optional<ComputeMode> compute_mode;
  /// How busy it is, from 0 to 100.
  std::optional<std::uint32_t> load_percent;
  /// The waiting request that it is kept for, or zero.
  LeaseId kept_for = 0;
  std::optional<Uid> drained_by;
  /// Memory that nobody holds, and that such a job could not get.
  Bytes kept_bytes = 0;
  /// Why that job would wait for it, and the lease, request or booking that it would wait behind, or zero.
  /// There is no reason for memory that is only set aside for the desktop.
  std::optional<WaitReason> kept_reason;
  LeaseId kept_by = 0;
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
  /// How busy it keeps the device that it uses most, from 0 to 100.
  std::optional<std::uint32_t> load_percent;
  /// For how long it has held no memory, or has had no load. It is kForever where that is not known.
  Duration idle_for = kForever;
  /// That is longer than idle_after.
  bool is_idle = false;
  std::optional<std::string> group;
  /// The cores that it has used, on average since its start.
  std::optional<double> mean_cpus;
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
  /// From 1, as the waiter itself is told it.
  std::uint32_t place = 0;
  std::optional<std::string> group;
  /// The requests that wait now will start in the order of their places. Otherwise whichever fits first may.
  bool place_is_firm = false;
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

/// A server of `berth serve`.
struct ServerStatus {
  std::string name;
  Uid uid = 0;
  ServerState state = ServerState::stopped;
  /// Zero while it has none.
  LeaseId lease = 0;
  /// kForever unless it is idle.
  Duration idle_for = kForever;
  /// It finishes its requests, and takes no new ones.
  bool is_making_way = false;
  bool has_failed = false;
  ServerCounts counts;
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

/// A lease that the broker had to take back.
struct Reclaimed {
  LeaseId id = 0;
  std::string name;
  Uid uid = 0;
  Bytes bytes = 0;
  Cause reason = Cause::dead;
  /// Since 1970.
  std::int64_t time_ms = 0;
};

/// Submitted jobs that a user's runner has yet to show to the broker.
struct UserBacklog {
  Uid uid = 0;
  std::uint64_t jobs = 0;
  /// Jobs that `berth hold` keeps back. They are not among `jobs`.
  std::uint64_t held = 0;
};

/// A submitted job, or a sweep.
struct QueuedWork {
  Uid uid = 0;
  std::uint32_t queue = 0;
  std::uint64_t first_job = 0;
  std::uint64_t last_job = 0;
  std::string name;
  /// On each device, and the least if its jobs differ. It is empty for a whole GPU, and for a size that is
  /// not yet known.
  std::optional<Bytes> bytes;
  std::uint32_t gpus = 1;
  /// How many of its jobs are in each state. `queued` includes those that are listed as waiters, and `failed`
  /// those that were lost.
  std::uint64_t running = 0;
  std::uint64_t queued = 0;
  std::uint64_t held = 0;
  std::uint64_t succeeded = 0;
  std::uint64_t failed = 0;
  std::uint64_t cancelled = 0;
  /// For a person: what besides memory keeps its jobs from starting. It is empty if nothing does.
  std::string detail;
  /// How long its jobs that succeeded took, if any has.
  std::optional<Duration> typical_run;
  std::optional<std::string> group;
  /// The size of its largest job, if that is more than `bytes`.
  std::optional<Bytes> largest_bytes;
  /// Since 1970. It is set once all its jobs have ended, and `detail` then says why any never started.
  std::optional<std::int64_t> ended_ms;

  bool operator==(const QueuedWork&) const = default;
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

/// How many of a user's jobs have ended in one way.
struct OutcomeCount {
  Uid uid = 0;
  LeaseOutcome outcome = LeaseOutcome::unknown;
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
  std::vector<OutcomeCount> outcomes;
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
  LeaseOutcome outcome = LeaseOutcome::unknown;
  std::optional<int> exit_code;
  /// For a person: what it used that it had not reserved. It is empty unless there was an overrun.
  std::string overrun_cause;
  /// These two are summed over all its devices and its whole life. Its use is empty if it was never measured.
  double reserved_byte_seconds = 0;
  std::optional<double> used_byte_seconds;
  /// The most that it used on any one device, in each of up to 32 equal steps of its life.
  std::vector<Bytes> use_over_time;
  std::optional<Bytes> peak_ram_bytes;
  /// It is empty if the job succeeded, or nobody said why it ended.
  std::optional<Cause> cause;
  std::optional<std::string> group;
  /// These two are over its whole life, and are empty if it was too short to measure.
  std::optional<double> mean_cpus;
  std::optional<std::uint32_t> mean_load_percent;
  /// For a person: what memory it lacked, and the size to ask for. It is empty if it lacked none.
  std::string detail;
};

enum class UsageKey : std::uint8_t { user, name, device, day, group };
constexpr auto names_of(UsageKey /*key*/) { return names("user", "name", "device", "day", "group"); }

/// The sums over the leases of one user, name, device, day or group.
struct UsageRow {
  std::string key;
  /// It is set where the rows are by user.
  std::optional<Uid> uid;
  std::uint64_t jobs = 0;
  std::uint64_t failed = 0;
  double reserved_byte_seconds = 0;
  double used_byte_seconds = 0;
  /// The part of `reserved_byte_seconds` that is from leases whose use was never measured.
  double unmeasured_byte_seconds = 0;
  double wait_s = 0;
};

/// The record keeps a day of each device, in steps of this length.
constexpr std::chrono::minutes kDayStep{4};

/// One device during one step. A step in which no broker read the device has no point.
struct DayPoint {
  std::string device;
  /// The start of the step, since 1970.
  std::int64_t time_ms = 0;
  /// These three are from the moment at which most was in use. They are empty if it never answered.
  std::optional<Bytes> used_bytes;
  std::optional<Bytes> unused_bytes;
  std::optional<Bytes> foreign_bytes;
  /// Each DeviceMark that applied at any time during the step.
  std::uint32_t marks = 0;
  /// For a person: the last fault of the step, or else why the device was out of service.
  std::string cause;
};

/// A fault that the driver reported. The record keeps a day of them.
struct DeviceFault {
  std::string device;
  /// Since 1970.
  std::int64_t time_ms = 0;
  std::string cause;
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
  std::vector<ServerStatus> servers;
  std::vector<QueuedWork> submitted;
  /// The last submissions whose jobs have all ended. They are sent only on request.
  std::vector<QueuedWork> ended;
};

}  // namespace berth
