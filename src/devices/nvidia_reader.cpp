#include "devices/nvidia_reader.hpp"

#include <algorithm>

#include "devices/process_use.hpp"
#include "devices/unified.hpp"
#include "os/clock.hpp"
#include "os/file.hpp"

namespace berth {
namespace {

// An empty card shows a few MiB as used.
constexpr Bytes kSmallestContext = 8 * kMiB;
// The driver samples a busy process several times in this.
constexpr Duration kLoadWindow = std::chrono::seconds(1);
// The health and the compute mode seldom change, so they are asked for this often and not in every reading.
constexpr Duration kCheckInterval = std::chrono::seconds(1);
// On a slow driver the interval grows, so that the checks take at most this part of the time.
constexpr int kIntervalsPerCheckTime = 20;

// The other actions, such as draining peer traffic, can clear by themselves.
std::optional<Fault> fault_for(std::uint32_t recovery_action, const std::string& id) {
  constexpr std::uint32_t kReset = 1;
  constexpr std::uint32_t kReboot = 2;
  constexpr std::uint32_t kDrainAndReset = 4;
  if (recovery_action != kReset && recovery_action != kReboot && recovery_action != kDrainAndReset)
    return std::nullopt;
  return Fault{.devices = {id},
               .detail = formatted("the driver says that it needs {} (recovery action {})",
                                   recovery_action == kReboot ? "a reboot" : "a reset", recovery_action)};
}

class NvidiaReader final : public DeviceReader {
 public:
  explicit NvidiaReader(NvidiaSource source) : source_(std::move(source)) {}

  Result<Snapshot> read(const ReadRequest& request) override {
    auto snapshot = read_use(request);
    if (!snapshot) return snapshot;
    snapshot->lists_processes = offered_[0] && !is_wsl_;
    if (request.checks_health || monotonic_now() >= next_check_) check_health_and_mode();
    snapshot->fault = fault_;
    snapshot->compute_mode = compute_mode_;
    if (request.with_loads) {
      if (auto loads = source_.nvml->loads(source_.device, kLoadWindow, request.load_lookback))
        snapshot->loads = std::move(*loads);
    }
    if (request.with_device_load) {
      if (const auto percent = source_.nvml->load_percent(source_.device)) snapshot->load_percent = *percent;
    }
    return snapshot;
  }

 private:
  // A driver that does not say, as old ones and WSL2's do not, leaves the last answer standing.
  void check_health_and_mode() {
    const Time began = monotonic_now();
    if (const auto action = source_.nvml->recovery_action(source_.card))
      fault_ = fault_for(*action, source_.id);
    // A MIG instance has no compute mode.
    if (source_.device == source_.card)
      compute_mode_ = source_.nvml->compute_mode(source_.card).value_or(compute_mode_);
    next_check_ = began + std::max(kCheckInterval, kIntervalsPerCheckTime * (monotonic_now() - began));
  }

  Result<Snapshot> read_use(const ReadRequest& request) {
    // One call instead of four, between one job's end and the next one's start.
    if (!request.has_leases) {
      auto bare = read_memory();
      if (!bare || bare->used < kSmallestContext) return bare;
    }
    const auto before = list_processes();
    if (!before) return failure(before.error());
    auto snapshot = read_memory();
    // With nobody there before, the smaller figure is nothing whatever a second list says.
    if (!snapshot || before->empty()) return snapshot;
    auto after = list_processes();
    if (!after) return failure(after.error());
    snapshot->processes = reconcile(*before, std::move(*after));
    return snapshot;
  }

  static Failure failure(Nvml::Code code) { return fail(ErrorCode::no_device, "{}", Nvml::describe(code)); }

  [[nodiscard]] Result<Snapshot> read_memory() const {
    // Even where the driver answers, its free figure leaves out the page cache.
    if (source_.unified) return read_unified_memory(*source_.unified);
    const auto memory = source_.nvml->memory(source_.device);
    if (!memory) return failure(memory.error());
    if (memory->total == 0 || memory->total > kMaxBytes || memory->free > memory->total) {
      return fail(ErrorCode::no_device, "the driver reports {} bytes free of {}, which cannot be",
                  memory->free, memory->total);
    }
    // Drivers disagree on whether `used` includes their reserve; `free` means the same to all.
    const Bytes usable = less(memory->total, memory->reserved);
    return Snapshot{memory->total, usable, less(usable, memory->free)};
  }

  // A process may be in several lists, with the same memory in each.
  Nvml::Answer<std::vector<ProcessUse>> list_processes() {
    using enum Nvml::ProcessKind;
    std::vector<ProcessUse> uses;
    for (const auto kind : {compute, mps, graphics}) {
      bool& offered = offered_.at(static_cast<size_t>(kind));
      if (!offered && kind != compute) continue;
      const auto processes = source_.nvml->processes(source_.device, kind);
      if (!processes && !Nvml::is_unoffered(processes.error()))
        return tl::unexpected<Nvml::Code>(processes.error());
      offered = processes.has_value();
      if (!offered) continue;
      for (const Nvml::Process& process : *processes) {
        ProcessUse& use = entry_for(uses, {static_cast<pid_t>(process.pid)});
        use.is_repeated = use.is_repeated || (kind == compute && use.computes);
        (kind == graphics ? use.graphics : use.computes) = true;
        use.is_mps_client = use.is_mps_client || kind == mps;
        use.bytes = std::max(use.bytes, process.bytes);
        use.most_bytes = use.bytes.value_or(0);
      }
    }
    return uses;
  }

  NvidiaSource source_;
  Time next_check_ = kLongAgo;
  std::optional<Fault> fault_;
  ComputeMode compute_mode_ = ComputeMode::shared;
  std::array<bool, 3> offered_{true, true, true};
  // There the lists succeed, but leave processes out.
  bool is_wsl_ = exists("/dev/dxg");
};

}  // namespace

std::shared_ptr<DeviceReader> make_nvidia_reader(NvidiaSource source) {
  return std::make_shared<NvidiaReader>(std::move(source));
}

}  // namespace berth
