#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>

#include "berth/error.hpp"

namespace berth {

enum class Pressure : std::uint8_t { normal, warning, critical, out_of_memory };
[[nodiscard]] BERTH_API std::string_view to_string(Pressure level) noexcept;

/// Fractions of a budget. `warning` and `critical` begin at theirs; `out_of_memory` is strictly over the
/// budget.
class BERTH_API PressureThresholds {
 public:
  /// 80% and 95%, with no hysteresis.
  PressureThresholds() = default;
  /// Needs 0 <= hysteresis < warning < critical <= 1. A level is left only when use is `hysteresis` below its
  /// start.
  [[nodiscard]] static Result<PressureThresholds> make(double warning, double critical,
                                                       double hysteresis = 0);

  [[nodiscard]] double warning() const noexcept { return warning_; }
  [[nodiscard]] double critical() const noexcept { return critical_; }
  [[nodiscard]] double hysteresis() const noexcept { return hysteresis_; }
  bool operator==(const PressureThresholds&) const = default;

 private:
  double warning_ = 0.80;
  double critical_ = 0.95;
  double hysteresis_ = 0;
};

struct PressureChange {
  Pressure from = Pressure::normal;
  Pressure to = Pressure::normal;
  /// Used over budget; infinite for any use of a zero budget.
  double fraction = 0;
  std::uint64_t used_bytes = 0;
  std::uint64_t budget_bytes = 0;
};

/// Follows use against a budget, and calls back once for each change of level, recovery included.
///
/// Safe from any thread. Callbacks run one at a time and in order, outside every lock, on a thread that is
/// inside update(). They may call back in; what they throw is dropped.
class BERTH_API PressureMonitor {
 public:
  using Callback = std::function<void(const PressureChange&)>;
  using CallbackId = std::uint64_t;

  explicit PressureMonitor(std::uint64_t budget_bytes, PressureThresholds thresholds = {});
  PressureMonitor(PressureMonitor&&) noexcept;
  PressureMonitor& operator=(PressureMonitor&&) noexcept;
  PressureMonitor(const PressureMonitor&) = delete;
  PressureMonitor& operator=(const PressureMonitor&) = delete;
  ~PressureMonitor();

  /// Returns the level. While that does not change, it takes no lock.
  Pressure update(std::uint64_t used_bytes);
  /// The same, under a new budget.
  Pressure update(std::uint64_t used_bytes, std::uint64_t budget_bytes);
  /// They apply from the next update.
  void set_thresholds(PressureThresholds thresholds);
  [[nodiscard]] Pressure level() const noexcept;

  CallbackId on_change(Callback callback);
  /// Only for changes to `level`.
  CallbackId on_level(Pressure level, Callback callback);
  /// A call that another thread has already begun may still be running.
  void remove(CallbackId id);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace berth
