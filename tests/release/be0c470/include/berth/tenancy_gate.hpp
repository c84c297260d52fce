#pragma once

#include <algorithm>
#include <chrono>
#include <optional>
#include <string_view>
#include <utility>

#include "berth/error.hpp"

namespace berth {

/// All that the gate ever learns of a desktop.
struct GateSample {
  /// Windows' notification state: 2 and 3 mean that something is full screen.
  double quns = 5;
  double free_mib = 0;
  /// Percent.
  double util3d = 0;
};

/// One line from a probe: a JSON object with the finite numbers `quns`, `freeMiB` and `util3d`. Else empty.
[[nodiscard]] BERTH_API std::optional<GateSample> parse_gate_sample(std::string_view line);

struct GateSettings {
  std::chrono::nanoseconds sample_interval = std::chrono::seconds(15);
  std::chrono::nanoseconds clear_hold = std::chrono::seconds(180);
  double min_free_mib = 10240;
  double busy_3d_percent = 20;

  /// 10 GiB, or 60% of a card on which that would leave too little.
  [[nodiscard]] static double default_min_free_mib(double card_mib) {
    return std::min(10240.0, card_mib * 0.6);
  }
  bool operator==(const GateSettings&) const = default;
};

enum class GateSignal : std::uint8_t { none, start_up, full_screen, low_memory, load_3d, silence };
[[nodiscard]] BERTH_API std::string_view to_string(GateSignal signal) noexcept;

struct GateStatus {
  using Time = std::chrono::steady_clock::time_point;

  bool in_use = true;
  /// When `in_use` last changed.
  Time since;
  std::optional<Time> last_check;
  bool probe_healthy = false;
  /// The last signal that closed it, or kept it closed; `none` while it is open.
  GateSignal closed_by = GateSignal::start_up;
  /// While closed: the hold that is left, or 60 s if none is running.
  std::chrono::nanoseconds retry_after{};
};

/// Answers "may heavy work start now?", from samples and the times that it is told. It never stops work.
///
/// It starts closed, and opens at the sample that ends `clear_hold` of clear ones. Any busy sample closes it,
/// and so do more than three intervals of silence. Not synchronised: use it from one thread at a time.
class BERTH_API TenancyGate {
 public:
  using Time = GateStatus::Time;

  TenancyGate(GateSettings settings, Time now) : settings_(settings) { status_.since = now; }

  /// A sample that is not finite is ignored.
  void observe(const GateSample& sample, Time now);
  void set_settings(const GateSettings& settings) { settings_ = settings; }
  [[nodiscard]] GateStatus status(Time now) const;
  /// After this, with no further sample, the probe counts as silent.
  [[nodiscard]] std::optional<Time> silent_after() const;

  /// `gpu_in_use`, from admission and with a retry hint, unless the gate is open.
  [[nodiscard]] Result<> check(Time now) const;

  /// Runs `job` if the gate is open, and returns its result or the refusal. A job that itself returns a
  /// Result can report found_gpu_in_use(), which is passed on as it is.
  template <typename Job>
  [[nodiscard]] auto run_if_clear(Time now, Job&& job) const {
    if constexpr (requires { job().error().code; }) {
      return check(now).and_then(std::forward<Job>(job));
    } else {
      return check(now).map(std::forward<Job>(job));
    }
  }

 private:
  GateSettings settings_;
  GateStatus status_;
  std::optional<Time> clear_since_;
  bool last_load_was_high_ = false;
};

/// What a job reports when it was admitted, but finds the GPU taken: `gpu_in_use`, from placement.
[[nodiscard]] BERTH_API Error found_gpu_in_use();

/// Why a closed gate is closed, in words.
[[nodiscard]] BERTH_API std::string describe(const GateStatus& status);

}  // namespace berth
