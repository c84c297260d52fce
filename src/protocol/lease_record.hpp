#pragma once

#include <algorithm>

#include "devices/device_kind.hpp"
#include "os/mark.hpp"
#include "os/process.hpp"
#include "protocol/cause.hpp"
#include "protocol/use_over_time.hpp"
#include "scheduler/request.hpp"

namespace berth {

/// What keeps a lease alive.
enum class Holder : std::uint8_t {
  /// The process that asked for it.
  process,
  /// A command's whole process tree.
  job,
  /// Nothing but its time to live.
  manual,
};

constexpr auto names_of(Holder /*holder*/) { return names("process", "job", "manual"); }

struct GrantedDevice {
  std::string id;
  std::uint32_t index = 0;
  DeviceKind kind = DeviceKind::unknown;
  Bytes bytes = 0;
  Bytes total_bytes = 0;
  /// The vendor's runtime gives this device the same index, for a process that sees what the broker sees.
  bool index_is_portable = false;
  /// For an NVIDIA device whose index is not portable: the cause, for a person.
  std::string why_not_portable;
};

/// Whether a job is to have a strict cap, or no cap at all. A lease that still says `by_config` has the guard
/// if it needs one.
enum class CapWish : std::uint8_t { by_config, on, off };
constexpr auto names_of(CapWish /*wish*/) { return names("by_config", "on", "off"); }

enum class CapState : std::uint8_t {
  off,
  on,
  /// Some of its use goes around its cap or its guard, or a strict cap could not be loaded.
  missed,
  guard,
};
constexpr auto names_of(CapState /*state*/) { return names("off", "on", "missed", "guard"); }
constexpr CapState if_unknown(CapState /*state*/) { return CapState::off; }

/// What a lease's holder can do, that the broker must know of.
struct HolderTraits {
  /// It starts alone, and has a command that says when it is ready.
  bool has_ready_command = false;
  /// It starts alone for at most this long.
  Duration ready_timeout = kForever;
  /// It has a command that frees its memory.
  bool has_on_demand_command = false;
  /// It is a client of the MPS daemon there.
  std::optional<std::string> mps_pipe_directory;
  /// It reconnects by itself for as long as it holds the lease; so if it runs and stays away, it has let go.
  bool reattaches = false;
  /// The number of the submitted job that it runs, or zero.
  std::uint64_t job = 0;
  /// Which of its user's queues that job is in, or zero if that is not known.
  std::uint32_t queue = 0;
  CapWish cap = CapWish::by_config;
  /// Its cap may have the lease grow up to this, on each device. Zero if the lease does not grow.
  Bytes max_bytes = 0;
  /// What it is sent when it is preempted, and how long it then has. The defaults are TERM and kill_grace.
  int preempt_signal = 0;
  std::optional<Duration> preempt_grace;
  /// How often the job has been preempted before.
  std::uint32_t preemptions = 0;
  /// How many of those were by hand or for a server, and so do not count towards max_preemptions.
  std::uint32_t requeues = 0;
  /// It asked to be preemptible. That holds for the desktop even once it counts as ordinary. The broker sets
  /// it.
  bool makes_way_for_desktop = false;
  /// It asked for a whole GPU, and has what the services leave of one. The broker sets it.
  bool has_leftovers = false;
  /// Its size is a guess, so under a cap it may grow as far as its devices allow, and may shrink.
  bool fits_itself = false;
  /// For a program's own lease, which nobody can end: it is overdue after this long.
  std::optional<Duration> due_after;
  /// It has part of an NVIDIA GPU, and its keeper is to put the guard in front of it. The broker sets this.
  bool needs_guard = false;
  /// Its work runs in Docker containers, which carry its mark but are not below its keeper.
  bool runs_docker = false;
  /// The part of its user's work that it belongs to, or empty.
  std::string group;
  /// Its user gave --exclusive, and so is told of programs outside berth that use its devices.
  bool wants_no_company = false;
  /// Its keeper has said that it acts on a longer time limit. The broker sets this.
  bool takes_longer_limits = false;

  [[nodiscard]] std::optional<std::string> group_if_any() const {
    return group.empty() ? std::nullopt : std::optional(group);
  }
  bool operator==(const HolderTraits&) const = default;
};

/// What a broker has found out about a lease, stored so that the next broker need not begin again.
struct LeaseFindings {
  /// When it was last known to be held and measured.
  Time seen;
  /// The same moment since 1970, which still means something after a reboot.
  std::optional<std::int64_t> seen_ms;
  std::optional<Bytes> peak;
  std::optional<Bytes> ram_peak;
  bool overran = false;
  /// It went unmeasured for a time, so its true peak may be higher.
  bool peak_is_partial = false;
  /// The untracked credit of each of its devices.
  std::vector<Bytes> credits;
  /// What its job has been allowed to hold of each of its devices beyond its lease, or zero. It may be empty.
  std::vector<Bytes> grown;
  /// For a server that has unloaded and has not got all of its lease back: the size that it had. Else zero.
  Bytes full_bytes = 0;
  /// It has unloaded and not loaded again, so its lease shrinks whenever its use does.
  bool is_unloaded = false;
  /// It stands for a living job whose own lease was lost with the store.
  bool size_is_unknown = false;
  /// It has been held for longer than max_time_limit, and that has been reported.
  bool is_overdue = false;
  /// These two are as its keeper last reported them.
  CapState cap = CapState::off;
  std::uint64_t cap_refusals = 0;
  UseOverTime use;
  /// Since when it has held no memory or had no load, and when its owner was told that this is too long.
  std::optional<Time> idle_since;
  std::optional<Time> told_of_idle;
  /// For a person: what it last used that it had not reserved.
  std::string overrun_cause;
  /// At some time another lease, or a compute process outside berth, was on one of its devices.
  bool has_shared = false;

  bool operator==(const LeaseFindings&) const = default;
};

/// All that is needed to take a lease back after a restart: from the store, or from its holder.
struct LeaseRecord {
  LeaseId id = 0;
  Token token = 0;
  Holder holder = Holder::process;
  std::string name;
  Terms terms;
  std::vector<GrantedDevice> devices;
  /// The lease that this one is a part of.
  LeaseId parent = 0;
  Time started;
  /// For a manual lease.
  Duration ttl = kForever;
  Time renewed;
  /// Who asked.
  ProcessId owner;
  ProcessId keeper;
  ProcessId command;
  HolderTraits extras;
  /// Host memory that it holds beside its devices.
  Bytes ram_bytes = 0;
  /// These two are for the history.
  int priority = 0;
  Duration waited{};
  LeaseFindings findings;
  /// Only end_lease() sets this.
  std::optional<EndOrder> ending;

  [[nodiscard]] bool is_preempted() const { return ending && is_preemption(ending->cause); }
  [[nodiscard]] Time time_limit_ends() const { return after(started, terms.time_limit); }
  [[nodiscard]] bool is_whole_gpu() const { return terms.exclusive && terms.size == Size() && parent == 0; }
  /// A cap stands in front of CUDA, so it covers no other kind of device.
  [[nodiscard]] bool can_be_capped() const {
    return std::ranges::all_of(devices, is_nvidia, &GrantedDevice::kind);
  }
  /// What it holds on each of its devices, or the least if they differ.
  [[nodiscard]] Bytes bytes_on_each() const {
    return devices.empty() ? 0 : std::ranges::min_element(devices, {}, &GrantedDevice::bytes)->bytes;
  }
};

/// Memory that is kept for a user, or for maintenance, from one time of day to another.
struct BookingRecord {
  /// It is numbered like a lease.
  LeaseId id = 0;
  Token token = 0;
  /// For maintenance, the reason.
  std::string name;
  /// Whose it is, or for maintenance who made it.
  Uid uid = 0;
  std::vector<GrantedDevice> devices;
  bool exclusive = false;
  bool is_maintenance = false;
  /// Since 1970.
  std::int64_t starts_ms = 0;
  std::int64_t ends_ms = 0;
};

}  // namespace berth
