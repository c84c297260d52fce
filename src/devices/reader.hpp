#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/units.hpp"
#include "berth/health.hpp"
#include "devices/device_kind.hpp"
#include "scheduler/reading.hpp"
#include "scheduler/requirement.hpp"

namespace berth {

/// A device that has not answered within this is unreachable, unless its readings are known to be slow.
constexpr Duration kDriverTimeout = std::chrono::seconds(2);

struct CardName {
  std::string id;
  std::uint32_t index = 0;

  bool operator==(const CardName&) const = default;
};

struct DeviceInfo {
  /// The UUID, or a pool's name.
  std::string id;
  /// No two devices share one. An NVIDIA card's is the one that nvidia-smi shows.
  std::uint32_t index = 0;
  std::string name;
  DeviceKind kind = DeviceKind::unknown;
  /// The vendor's runtime gives this device the same index.
  bool index_is_portable = false;
  /// For an NVIDIA device whose index is not portable: why CUDA may number it differently.
  std::string why_not_portable;
  /// A pool that nobody configured: it stands in for the GPUs that this machine lacks.
  bool is_default_pool = false;
  std::optional<ComputeCapability> compute_capability;
  /// For a MIG instance, the card that it is a part of.
  CardName card;
  /// For an AMD device, its number in ROCR_VISIBLE_DEVICES.
  std::uint32_t rocm_index = 0;
  /// It powers down while no program has its driver open.
  bool can_suspend = false;
  /// It is on the CPU's chip.
  bool is_integrated = false;
  /// Whatever the host uses is taken from it.
  bool uses_host_memory = false;
  /// Unless the config sets `capacity_fraction`.
  double default_capacity_fraction = 1;

  [[nodiscard]] bool is_pool() const { return kind == DeviceKind::pool; }
  [[nodiscard]] bool is_mig() const { return kind == DeviceKind::mig; }
  bool operator==(const DeviceInfo&) const = default;
};

struct ProcessUse {
  /// As the driver gives it: perhaps from another pid namespace, so never signal it.
  pid_t pid = 0;
  /// The total and the lists are not read at one instant. This is the smaller of the figures before and
  /// after.
  std::optional<Bytes> bytes;
  /// And this is the larger.
  Bytes most_bytes = 0;
  /// A process can be both: compositors, browsers and games under Proton are.
  bool graphics = false;
  bool computes = false;
  bool is_mps_client = false;
  /// The driver gave this pid to more than one process.
  bool is_repeated = false;
};

struct ProcessLoad {
  pid_t pid = 0;
  /// Of the device's shader cores, lately.
  double percent = 0;
  /// It has used some engine of the device within the request's `load_lookback`.
  bool was_busy = false;
};

/// One look at one device. Every figure is at most kMaxBytes.
struct Snapshot {
  Bytes total = 0;
  /// Total, less what the driver reserves.
  Bytes usable = 0;
  Bytes used = 0;
  /// False if the driver cannot say which processes use it.
  bool lists_processes = true;
  std::vector<ProcessUse> processes;
  /// If it was asked for, and the driver can tell. A process that is not listed has none.
  std::optional<std::vector<ProcessLoad>> loads;
  /// How busy the whole device is, if that was asked for and the driver can tell.
  std::optional<std::uint32_t> load_percent;
  /// Set for as long as the driver says that the device needs a reset or a reboot, perhaps for a fault from
  /// before the driver was opened.
  std::optional<Fault> fault;
  ComputeMode compute_mode = ComputeMode::shared;
};

/// The processes of one lease, for readers that have to look for their memory themselves.
struct JobTree {
  std::vector<pid_t> roots;
  /// False for a keeper, whose memory is not the job's.
  bool count_roots = true;
  Bytes reserved = 0;
};

/// What one reading is for, so that a reader can leave out the calls that are not needed.
struct ReadRequest {
  /// Some lease is on the device, so its processes have to be told apart.
  bool has_leases = true;
  /// Only for pools.
  std::vector<JobTree> jobs;
  bool with_loads = false;
  /// Ask the driver for the device's health now. Otherwise the answer may be a second old.
  bool checks_health = false;
  bool with_device_load = false;
  /// How far back the processes' loads are searched for any work at all.
  Duration load_lookback{};
};

/// Calls may take any time, or never return. One thread at a time.
class DeviceReader {
 public:
  DeviceReader() = default;
  DeviceReader(const DeviceReader&) = delete;
  DeviceReader& operator=(const DeviceReader&) = delete;
  virtual ~DeviceReader() = default;

  [[nodiscard]] virtual Result<Snapshot> read(const ReadRequest& request) = 0;
};

/// A driver's fault events, from the time that its devices were found. One thread at a time.
class FaultSource {
 public:
  FaultSource() = default;
  FaultSource(const FaultSource&) = delete;
  FaultSource& operator=(const FaultSource&) = delete;
  virtual ~FaultSource() = default;

  /// The next event, harmful or not, as soon as there is one; empty after `timeout`. After an error, events
  /// may have been missed.
  [[nodiscard]] virtual Result<std::optional<Fault>> wait(Duration timeout) = 0;
};

struct FoundDevice {
  /// If there is no reader, only `index` and `kind` are known.
  DeviceInfo info;
  std::shared_ptr<DeviceReader> reader;
  /// Why there is no reader.
  std::string problem;
};

/// Where the kernel's files are; elsewhere in some containers.
struct KernelRoots {
  std::string sysfs = "/sys";
  /// For the host's memory figures and GPU clients' fdinfo. All else about processes is read from /proc.
  std::string procfs = "/proc";

  bool operator==(const KernelRoots&) const = default;
};

}  // namespace berth
