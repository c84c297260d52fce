#pragma once

#include "base/names.hpp"
#include "berth/pressure.hpp"
#include "berth/tenancy_gate.hpp"
#include "devices/settings.hpp"
#include "guards/names.hpp"
#include "scheduler/scheduler.hpp"

namespace berth {

struct DeviceLabels {
  /// An index, a UUID or a pool's name.
  std::string device;
  std::vector<std::string> labels;
};

struct GateConfig {
  bool enabled = false;
  /// Empty for the built-in one.
  std::vector<std::string> probe;
  /// The device that the probe reports on; empty for the first.
  std::string device;
  GateSettings settings;
  /// If not, it depends on the device's size.
  bool sets_min_free = false;
  /// Closing it also preempts jobs and has servers unload.
  bool preempts = false;
};

struct EventCommand {
  std::vector<std::string> command;
  std::vector<EventKind> kinds;
};

/// How to make a server that berth did not start give its memory back.
struct ForeignServer {
  /// The start of its process's name.
  std::string process;
  std::vector<std::string> command;
};

/// docs/reference/configuration.md describes each key.
enum class OnOverrun : std::uint8_t {
  /// A job is ended only if it has taken memory that another lease was promised.
  protect,
  warn,
  kill,
};
constexpr auto names_of(OnOverrun /*action*/) { return names("protect", "warn", "kill"); }

struct Config {
  DevicePolicy gpu{.headroom = 512 * kMiB, .idle_foreign = kGiB};
  /// If not, a device may have a default of its own.
  bool sets_capacity_fraction = false;
  std::vector<DeviceLabels> labels;
  SchedulerPolicy scheduler{.settle_time = std::chrono::seconds(5)};
  DeviceSettings devices;
  Duration wait_timeout = std::chrono::hours(1);
  Duration max_time_limit = kForever;
  Duration max_start_alone = std::chrono::hours(1);
  Duration kill_grace = std::chrono::seconds(10);
  Duration sample_interval = std::chrono::milliseconds(250);
  /// If it is not set, it depends on the cards.
  std::optional<Duration> driver_linger;
  std::uint32_t max_waiting = 10'000;
  std::uint32_t max_waiting_per_user = 2'500;
  std::optional<gid_t> admin_group;
  Quotas quotas;
  /// Empty for all of the host's memory.
  std::optional<Bytes> ram_capacity;

  PressureThresholds pressure = *PressureThresholds::make(0.80, 0.95, 0.02);
  OnOverrun on_overrun = OnOverrun::protect;
  /// A lease that has held no memory or had no load for this long is idle.
  Duration idle_after = std::chrono::hours(2);
  bool ends_idle_leases = false;
  /// If true, every job has a strict cap, unless it says otherwise and this is no system broker. If false, a
  /// job has no cap unless it asks for one. If it is not set, jobs have the guard.
  std::optional<bool> caps_jobs;
  std::uint32_t max_preemptions = kDefaultMaxPreemptions;
  /// The most time that one user may have booked, and how far ahead a booking may begin.
  Duration max_booking = std::chrono::hours(24);
  Duration max_booking_ahead = std::chrono::days(7);
  /// Xids that are added to those that fence a card, and taken from them.
  std::vector<std::uint32_t> fence_xids;
  std::vector<std::uint32_t> ignore_xids;
  std::vector<EventCommand> event_commands;
  GateConfig gate;
  /// Zero is no limit.
  Bytes max_log_size = 0;
  Duration on_demand_timeout = std::chrono::seconds(30);
  std::vector<ForeignServer> foreign_servers;

  /// The grace of a job that has asked for this much, if for any.
  [[nodiscard]] Duration preempt_grace(std::optional<Duration> asked) const {
    return std::min(asked.value_or(std::max(kill_grace, kDefaultPreemptGrace)), scheduler.max_preempt_grace);
  }
};

/// `path` is only for messages.
[[nodiscard]] Result<Config> parse_config(std::string_view bytes, const std::string& path);
/// The defaults if there is no such file.
[[nodiscard]] Result<Config> load_config(const std::string& path);

}  // namespace berth
