#pragma once

#include "config/config.hpp"
#include "os/paths.hpp"
#include "programs/doctor/examination.hpp"
#include "protocol/status.hpp"

namespace berth {

constexpr const char* kVersion = BERTH_VERSION;

/// What the checks start from.
struct Site {
  /// Of the broker that serves this user. `config` is empty if that broker is elsewhere and did not say.
  Paths paths;
  /// While the file is bad: the last good one, else the defaults.
  Config config;
  bool config_is_good = true;
  /// --gpu was given.
  bool tests_gpus = false;
};

void check_install(const Site& site, const Chart& chart);
void check_config(const Site& site, const Chart& chart);
/// The driver, the devices and their processes, as this process sees them.
void check_devices(const Site& site, const Chart& chart);
/// The broker, and the devices and the gate as it sees them.
void check_broker(const Site& site, const Chart& chart);
void check_board(const Site& site, const Chart& chart);
/// For a broker that has just given its status, before which it writes an entry that has been removed again.
void check_is_on_board(const Site& site, pid_t broker, const Chart& chart);
void check_gate(const Site& site, const GateReport& gate, const Chart& chart);
/// As much as the config says.
void check_gate_without_broker(const Site& site, const Chart& chart);
void check_mps(const Site& site, const Chart& chart);
void check_queue(const Site& site, const Chart& chart);
void check_slurm(const Site& site, const Chart& chart);

/// The checks of --gpu: a short real job on each NVIDIA card that has room. It asks the broker for the cards.
[[nodiscard]] std::vector<Check> gpu_checks(Duration time_limit);

/// What check_cap() needs to be free on the card.
constexpr Bytes kCapCheckBytes = 4 * kGiB;
/// One of those checks. The cap does not differ between cards, so it is tried on one.
void check_cap(const DeviceStatus& card, Duration time_limit, const Chart& chart);

/// "1.2 ms"
[[nodiscard]] std::string in_milliseconds(Duration duration);
/// Both views word it alike, so that it is shown once.
[[nodiscard]] Finding unreadable_device(std::string_view title, std::string_view cause);

}  // namespace berth
