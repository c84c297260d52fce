#pragma once

#include <variant>

#include "berth/tenancy_gate.hpp"
#include "protocol/event.hpp"
#include "protocol/status.hpp"

namespace berth {

// docs/internals/protocol.md is the reference. Fields may be added; none may change its meaning.

constexpr int kProtocolVersion = 1;
/// The longest line that a client may send.
constexpr size_t kMaxMessageBytes = 1U << 20U;
constexpr size_t kMaxNameCharacters = 64;
constexpr Duration kDefaultReadyTimeout = std::chrono::minutes(10);
constexpr Duration kDefaultKillGrace = std::chrono::seconds(10);
/// A framework can take most of this to load before it first touches the card.
constexpr Duration kQuickFailure = std::chrono::seconds(60);
constexpr int kMaxPriority = 1'000'000;
/// The most ended leases that one GetHistory gives.
constexpr std::uint32_t kMaxHistory = 50'000;

// From clients.

struct Acquire {
  static constexpr std::string_view kOp = "acquire";
  Token token = 0;
  Holder holder = Holder::process;
  std::string name;
  /// The uid is the kernel's to say, and is ignored here.
  Terms terms;
  std::uint32_t gpus = 1;
  int priority = 0;
  /// Indices, UUIDs or pool names, in order of preference.
  std::vector<std::string> devices;
  std::optional<std::string> cuda_visible_devices;
  std::optional<std::string> rocr_visible_devices;
  /// Each as Requirement::parse reads it.
  std::vector<std::string> require;
  LeaseId parent = 0;
  /// Empty: the broker's wait_timeout. Zero: do not wait.
  std::optional<Duration> timeout;
  Duration ttl = std::chrono::hours(24);
  bool ignore_gate = false;
  HolderTraits extras;
  /// A lease of this process that is to have this size instead; no new one is made. A keeper can only make
  /// its job's lease larger, up to its `max_bytes`.
  LeaseId resizes = 0;
  /// Asks for Granted::phases.
  bool profile = false;
  /// After a reconnect: its id and place, as the last broker gave them.
  LeaseId id = 0;
  /// For a submitted job, when it was submitted; that may be before the boot, and so negative.
  Time arrived;
  /// Host memory, granted together with the devices.
  Bytes ram_bytes = 0;
  /// Nothing is queued. The answer is Done, unless the request could never be granted.
  bool check_only = false;
  /// For a whole GPU: if that is over the quota, the quota will do.
  bool up_to_quota = false;
  /// For a submitted job: how much of its wait so far was for other things than memory. The history and the
  /// counters leave that out.
  std::optional<Duration> held_back;
  /// The command chooses its own cards and would use all that it can see, so `gpus` is raised to their
  /// number.
  bool takes_all_visible = false;
  /// The ids of devices that are left out, unless the request could then never be granted.
  std::vector<std::string> avoid;
  /// The ids of devices that are left out in any case.
  std::vector<std::string> keep_off;
  /// For a whole GPU: if every GPU has a service on it, what the services leave of one will do.
  bool takes_leftovers = false;
  /// With `resizes`, from a keeper: it has lowered its job's cap already, so the lease may shrink.
  bool shrinks = false;
  /// For a job of a sweep: how many jobs the sweep has from this one on.
  std::uint64_t rest_of_sweep = 0;
};
struct Accept {
  static constexpr std::string_view kOp = "accept";
  LeaseId id = 0;
};
/// The asker has given up: undoes that Acquire, even if it has just been granted. Not answered.
struct Withdraw {
  static constexpr std::string_view kOp = "withdraw";
  Token token = 0;
};
struct Query {
  static constexpr std::string_view kOp = "query";
  LeaseId id = 0;
};
struct Started {
  static constexpr std::string_view kOp = "started";
  LeaseId id = 0;
  pid_t keeper = 0;
  pid_t command = 0;
  /// The keeper acts on a Lengthened.
  bool takes_longer_limits = false;
};
/// The command has exited, but left processes behind.
struct Lingering {
  static constexpr std::string_view kOp = "lingering";
  LeaseId id = 0;
};
/// The holder is done. Not answered.
struct Finish {
  static constexpr std::string_view kOp = "finish";
  LeaseId id = 0;
  /// From a job's keeper, for the history.
  std::optional<Cause> cause;
  std::optional<int> exit_code;
  /// It becomes the EndedLease's. It is in berth's own words, and never the job's.
  std::string detail;
};
/// A holder is back after a lost connection.
struct Attach {
  static constexpr std::string_view kOp = "attach";
  LeaseRecord lease;
};
struct Release {
  static constexpr std::string_view kOp = "release";
  LeaseId id = 0;
  /// Even from a living holder, whose memory then counts as foreign.
  bool force = false;
};
struct Renew {
  static constexpr std::string_view kOp = "renew";
  LeaseId id = 0;
  std::optional<Duration> ttl;
};
struct Cancel {
  static constexpr std::string_view kOp = "cancel";
  std::vector<LeaseId> ids;
  /// And all that this user holds, waits for or has queued.
  std::optional<Uid> uid;
};
struct GetStatus {
  static constexpr std::string_view kOp = "status";
  /// Lists only that many waiters, the first, and ten times as many rows of submitted work.
  std::optional<std::uint32_t> max_waiting;
  bool with_ended = false;

  bool operator==(const GetStatus&) const = default;
};
struct GetUsage {
  static constexpr std::string_view kOp = "usage";
  LeaseId id = 0;
  /// Its job has failed, so the devices are read once more to see whether another took its memory.
  bool has_failed = false;
};
/// From the keeper of a capped job. Not answered.
struct CapReport {
  static constexpr std::string_view kOp = "cap_report";
  LeaseId id = 0;
  CapState state = CapState::on;
  /// As the cap has counted it, on the device where it was highest.
  Bytes peak_bytes = 0;
  std::uint64_t refusals = 0;
  /// What the job would have held, had its last refused allocation been made.
  Bytes refused_bytes = 0;

  bool operator==(const CapReport&) const = default;
};
/// From a keeper whose job wants more of a device than its lease has. The answer is a GrowAnswer, or a
/// Granted if the job is a server that gets its full lease back.
struct Grow {
  static constexpr std::string_view kOp = "grow";
  LeaseId id = 0;
  Token token = 0;
  std::string device;
  /// The total that the job would hold there, as its cap counts it.
  Bytes bytes = 0;
  /// The part of that total which the driver has not given yet.
  Bytes pending_bytes = 0;
};

/// From a keeper: how much its job may hold now of each of the lease's devices, or zero where that is no more
/// than the lease. Not answered.
struct GrowthReport {
  static constexpr std::string_view kOp = "growth_report";
  LeaseId id = 0;
  std::vector<Bytes> bytes;
};

struct GetHistory {
  static constexpr std::string_view kOp = "history";
  std::uint32_t limit = kMaxHistory;
  /// It asks only for leases that ended at the first of these times or later, and before the second.
  std::int64_t since_ms = 0;
  std::optional<std::int64_t> until_ms;
  std::optional<Uid> uid;
  std::optional<std::string> group;
};
/// Asks for the sums over the history and the leases that are held now. The answer is UsageSums.
struct GetUsageSums {
  static constexpr std::string_view kOp = "usage_sums";
  UsageKey by = UsageKey::user;
  /// Since 1970.
  std::int64_t since_ms = 0;
  /// For the rows by day: when each of the asker's local days begins, in order, since 1970.
  std::vector<std::int64_t> day_starts_ms;
};
/// Asks for the last 24 hours of every device. The answer is DayReply.
struct GetDay {
  static constexpr std::string_view kOp = "day";
};
/// The most rows of one QueueReport.
constexpr size_t kMaxQueuedWork = 500;
constexpr size_t kMaxEndedWork = 40;
/// From a runner: what its queue holds, for the views. It replaces the last report of that queue, and
/// outlasts the connection. Not answered.
struct QueueReport {
  static constexpr std::string_view kOp = "queue_report";
  std::uint32_t queue = 0;
  /// These two count all its jobs, also those that `work` has no room for.
  std::uint64_t queued = 0;
  std::uint64_t held = 0;
  /// Those of `queued` that wait for no other job.
  std::uint64_t ready = 0;
  /// The oldest comes first. The uids are the kernel's to say, and are ignored here.
  std::vector<QueuedWork> work;
  /// The last submissions whose jobs have all ended.
  std::vector<QueuedWork> ended;

  bool operator==(const QueueReport&) const = default;
};
/// The most servers of one ServerReport.
constexpr size_t kMaxReportedServers = 256;
/// From `berth serve`: all its servers. It replaces the last report on this connection, and lasts as long as
/// the connection. Not answered.
struct ServerReport {
  static constexpr std::string_view kOp = "server_report";
  std::vector<ServerFacts> servers;
};
/// Gives a waiter another priority. It keeps its age.
struct Change {
  static constexpr std::string_view kOp = "change";
  LeaseId id = 0;
  int priority = 0;
};
/// Gives a running job a longer time limit, which still counts from its start.
struct Lengthen {
  static constexpr std::string_view kOp = "lengthen";
  LeaseId id = 0;
  Duration time_limit = kForever;
};
struct Ping {
  static constexpr std::string_view kOp = "ping";
};
struct Stop {
  static constexpr std::string_view kOp = "stop";
  bool force = false;
};
struct SetDevice {
  static constexpr std::string_view kOp = "device";
  /// Indices, UUIDs or pools' names, with commas between them; or `all`.
  std::string device;
  /// Else resume.
  bool drain = false;
};
/// Asks for every Event from now on.
struct Watch {
  static constexpr std::string_view kOp = "watch";
};
struct GetGate {
  static constexpr std::string_view kOp = "gate";
};
/// Offers the samples of a probe in the desktop's own login, in place of the broker's probe.
struct StartFeed {
  static constexpr std::string_view kOp = "start_feed";
};
struct Feed {
  static constexpr std::string_view kOp = "feed";
  std::optional<GateSample> sample;
  std::string note;
};
/// A job that starts alone has passed its ready command.
struct Ready {
  static constexpr std::string_view kOp = "ready";
  LeaseId id = 0;
};
/// A waiter has on-demand commands for foreign processes whose names start with these.
struct CanFree {
  static constexpr std::string_view kOp = "can_free";
  LeaseId id = 0;
  std::vector<std::string> processes;
};
/// Answers a Demand.
struct Freed {
  static constexpr std::string_view kOp = "freed";
  LeaseId id = 0;
  std::optional<std::string> failure;
};

/// Has a running job make way, as if it were preemptible.
struct Preempt {
  static constexpr std::string_view kOp = "preempt";
  LeaseId id = 0;
};
/// From whoever stands in for a job's killed keeper. If the job is preempted, this connection is sent the
/// Terminate. Not answered.
struct StandIn {
  static constexpr std::string_view kOp = "stand_in";
  Token token = 0;
};
enum class GateMode : std::uint8_t { automatic, closed, open };
constexpr auto names_of(GateMode /*mode*/) { return names("auto", "close", "open"); }
/// Switches the gate by hand, or gives it back to its probe.
struct SetGate {
  static constexpr std::string_view kOp = "set_gate";
  GateMode mode = GateMode::automatic;
  Duration lasts = kForever;
};
struct Book {
  static constexpr std::string_view kOp = "book";
  /// Its token, name, size and choice of devices count. For maintenance, each device that it names is booked.
  Acquire request;
  /// Since 1970.
  std::int64_t starts_ms = 0;
  Duration length{};
  /// For an administrator: whose it is to be.
  std::optional<Uid> uid;
  bool is_maintenance = false;
};

using ClientMessage =
    std::variant<Acquire, Accept, Query, Started, Lingering, Finish, Attach, Release, Renew, Cancel,
                 GetStatus, Ping, Stop, SetDevice, Watch, GetGate, StartFeed, Feed, Ready, CanFree, Freed,
                 Withdraw, GetUsage, GetHistory, Change, CapReport, Preempt, StandIn, SetGate, Book,
                 GetUsageSums, GetDay, QueueReport, Grow, GrowthReport, Lengthen, ServerReport>;

// From the broker.

struct BrokerPhases {
  struct Phase {
    std::uint64_t count = 0;
    std::int64_t time_ns = 0;

    void add(Duration time) {
      ++count;
      time_ns += time.count();
    }
    bool operator==(const Phase&) const = default;
  };
  Phase device_read;
  Phase decide;
  Phase store;

  bool operator==(const BrokerPhases&) const = default;
};
struct Granted {
  static constexpr std::string_view kOp = "granted";
  LeaseRecord lease;
  Duration kill_grace{};
  std::uint64_t mount_namespace = 0;
  std::vector<std::string> notices;
  std::optional<BrokerPhases> phases;
  /// These two are from the broker's config, for a job that needs them.
  std::optional<Duration> settle_time;
  Bytes max_log_size = 0;
  /// How long the job has to end if it is preempted.
  Duration preempt_grace{};
  /// When a job last failed soon after its start on one of these devices, if one has.
  std::optional<Time> quick_failure_at;
};

struct GrowAnswer {
  static constexpr std::string_view kOp = "grow_answer";
  Token token = 0;
  /// The total that the job may now hold, which is at least what it asked for. Zero is a refusal.
  Bytes bytes = 0;
  /// With a refusal, for a server that is loading again: others would make way for a lease of this size, if
  /// the keeper asked for it and waited up to `timeout`.
  Bytes lease_bytes = 0;
  Duration timeout{};
};
struct Waiting {
  static constexpr std::string_view kOp = "waiting";
  Token token = 0;
  LeaseId id = 0;
  Time arrived;
  Duration remaining = kForever;
  WaitReason reason = WaitReason::reading;
  /// Who or what is in the way, as a sentence.
  std::string detail;
  /// The largest holders of the device alone, where they are in the way. It is for a line with little room.
  std::string holders;
  std::optional<Bytes> wanted_bytes;
  std::optional<Bytes> available_bytes;
  Bytes reserved_bytes = 0;
  /// From 1.
  std::uint32_t place = 0;
  std::uint32_t queue_length = 0;
  /// What its user can do, where waiting alone is unlikely to help. `detail` ends with it too.
  std::string advice;
  /// An estimate, or kForever where there is none.
  Duration starts_in = kForever;
  /// As in WaiterStatus.
  bool place_is_firm = false;
};
/// To be answered with Accept, to show that the waiter is awake.
struct Offer {
  static constexpr std::string_view kOp = "offer";
  LeaseId id = 0;
};
struct Refused {
  static constexpr std::string_view kOp = "refused";
  /// Zero unless it answers an Acquire.
  Token token = 0;
  Error error;
  /// For a submitted job: all that its user had queued by this time has been cancelled.
  Time queue_cancelled_at;
};
struct Done {
  static constexpr std::string_view kOp = "done";
  /// For a person: where the outcome is not quite what was asked for.
  std::vector<std::string> notices;
};
struct Attached {
  static constexpr std::string_view kOp = "attached";
  /// Its id from now on: a new one, if the store was lost and the old one has been given out again.
  LeaseId id = 0;
};
/// To a keeper: end the job.
struct Terminate {
  static constexpr std::string_view kOp = "terminate";
  LeaseId id = 0;
  EndOrder ending;
  /// For a preemption: the job's signal, or zero for TERM.
  int signal = 0;
  Token token = 0;
};

/// To a keeper: the job's time limit from now on.
struct Lengthened {
  static constexpr std::string_view kOp = "lengthened";
  LeaseId id = 0;
  Duration time_limit = kForever;
};

struct Booked {
  static constexpr std::string_view kOp = "booked";
  BookingRecord booking;
  /// What may delay it.
  std::vector<std::string> notices;
};
/// To a holder: someone else released its lease.
struct Released {
  static constexpr std::string_view kOp = "released";
  LeaseId id = 0;
};
/// Someone stopped the broker on purpose; do not start another.
struct Stopping {
  static constexpr std::string_view kOp = "stopping";
};
struct CancelOutcome {
  LeaseId id = 0;
  std::optional<Error> error;
  /// Its processes are still there.
  bool ending = false;
  /// It is a reservation that these leases divide; they have to be cancelled too.
  std::vector<LeaseId> parts;
  /// It has no keeper, so the canceller must signal these.
  std::vector<ProcessId> orphans;
  std::optional<std::string> mps_pipe_directory;
  /// Its keeper is stopped, so the canceller must continue it.
  std::optional<ProcessId> stopped_keeper;
};
struct Cancelled {
  static constexpr std::string_view kOp = "cancelled";
  std::vector<CancelOutcome> outcomes;
  Duration kill_grace{};
};
struct StatusReply {
  static constexpr std::string_view kOp = "status";
  Status status;
};
struct Usage {
  static constexpr std::string_view kOp = "usage";
  LeaseId id = 0;
  /// The most that it used on any one device; empty if it was never measured.
  std::optional<Bytes> peak_bytes;
  /// At some time it used more of a device than it reserved.
  bool overrun = false;
  std::optional<Bytes> ram_peak_bytes;
  bool peak_is_partial = false;
  /// For a person: who has lately used memory that this lease had reserved. Empty if nobody has.
  std::string taken_by;
  /// Another of berth's jobs is among those.
  bool taken_by_job = false;
  /// At some time another lease or a foreign compute process was on one of its devices.
  std::optional<bool> shared;
  std::optional<double> mean_cpus;
  std::optional<std::uint32_t> mean_load_percent;
  /// What later jobs of its kind are expected to want, if it has shown that.
  std::optional<Appetite> lesson;
};
/// To the keeper of a capped job: these processes of the job have begun to use a device.
struct CheckCap {
  static constexpr std::string_view kOp = "check_cap";
  LeaseId id = 0;
  std::vector<ProcessId> processes;
};
struct HistoryReply {
  static constexpr std::string_view kOp = "history";
  /// The newest, oldest first.
  std::vector<EndedLease> leases;
};
struct UsageSums {
  static constexpr std::string_view kOp = "usage_sums";
  /// Days are in order. Of other rows, the one that reserved most comes first.
  std::vector<UsageRow> rows;
};
struct DayReply {
  static constexpr std::string_view kOp = "day";
  /// The oldest comes first.
  std::vector<DayPoint> points;
  std::vector<DeviceFault> faults;
};
struct Pong {
  static constexpr std::string_view kOp = "pong";
  BrokerStatus broker;
  /// What is wrong with the config as it is now.
  std::optional<Error> error;
};
/// To a holder, for its stderr.
struct Notice {
  static constexpr std::string_view kOp = "notice";
  LeaseId id = 0;
  std::string text;
};
/// Run an on-demand command: to a keeper its job's, to a waiter its own for `process`.
struct Demand {
  static constexpr std::string_view kOp = "demand";
  LeaseId id = 0;
  std::string process;
  Duration timeout{};
};
struct EventReport {
  static constexpr std::string_view kOp = "event";
  Event event;
};
struct GateReply {
  static constexpr std::string_view kOp = "gate";
  GateReport gate;
};
struct FeedAccepted {
  static constexpr std::string_view kOp = "feed_accepted";
  Duration interval{};
  std::string device;
};
/// To `berth serve`. Its next ServerReport shows that it obeys.
struct OrderServer {
  static constexpr std::string_view kOp = "order_server";
  Token token = 0;
  ServerOrder order = ServerOrder::run;
  /// For a person: who is to have the memory.
  std::string for_whom;
};
/// Something that only a later version knows; to be ignored.
struct Unknown {
  static constexpr std::string_view kOp = "unknown";
};

using BrokerMessage =
    std::variant<Granted, Waiting, Offer, Refused, Done, Attached, Terminate, Released, Stopping, Cancelled,
                 StatusReply, Pong, Notice, Demand, EventReport, GateReply, FeedAccepted, Usage, HistoryReply,
                 CheckCap, GrowAnswer, Booked, UsageSums, DayReply, Lengthened, OrderServer, Unknown>;

}  // namespace berth
