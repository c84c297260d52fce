#include <cmath>

#include "base/units.hpp"
#include "berth/tenancy_gate.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

constexpr int kSilentIntervals = 3;
constexpr Duration kDefaultRetry = 60s;

}  // namespace

std::string_view to_string(GateSignal signal) noexcept {
  switch (signal) {
    case GateSignal::start_up: return "start_up";
    case GateSignal::full_screen: return "full_screen";
    case GateSignal::low_memory: return "low_memory";
    case GateSignal::load_3d: return "load_3d";
    case GateSignal::silence: return "silence";
    case GateSignal::none: break;
  }
  return "none";
}

std::optional<TenancyGate::Time> TenancyGate::silent_after() const {
  if (!status_.last_check) return std::nullopt;
  return *status_.last_check + kSilentIntervals * settings_.sample_interval;
}

GateStatus TenancyGate::status(Time now) const {
  GateStatus status = status_;
  const bool silent = now > silent_after().value_or(kNever);
  if (silent) {
    if (!status.in_use) status.since = *silent_after();
    status.in_use = true;
    status.probe_healthy = false;
    status.closed_by = GateSignal::silence;
  }
  if (!status.in_use) return status;
  // The hold ends only at a sample, so some wait is always left.
  status.retry_after = clear_since_ && !silent
                           ? std::max<Duration>(*clear_since_ + settings_.clear_hold - now, 1s)
                           : kDefaultRetry;
  return status;
}

void TenancyGate::observe(const GateSample& sample, Time now) {
  if (!std::isfinite(sample.quns) || !std::isfinite(sample.free_mib) || !std::isfinite(sample.util3d)) return;
  status_ = status(now);
  if (!status_.probe_healthy) {
    clear_since_.reset();
    last_load_was_high_ = false;
  }
  status_.probe_healthy = true;
  status_.last_check = now;
  status_.retry_after = {};

  const bool load_is_high = sample.util3d > settings_.busy_3d_percent;
  GateSignal busy = GateSignal::none;
  if (std::exchange(last_load_was_high_, load_is_high) && load_is_high) busy = GateSignal::load_3d;
  if (sample.free_mib < settings_.min_free_mib) busy = GateSignal::low_memory;
  if (sample.quns == 2 || sample.quns == 3) busy = GateSignal::full_screen;

  clear_since_ = busy == GateSignal::none ? std::optional(clear_since_.value_or(now)) : std::nullopt;
  // A hold that is made longer must not close a gate that is open.
  const bool in_use = !clear_since_ || (status_.in_use && now - *clear_since_ < settings_.clear_hold);
  if (std::exchange(status_.in_use, in_use) != in_use) status_.since = now;
  if (busy != GateSignal::none || !in_use) status_.closed_by = busy;
}

Result<> TenancyGate::check(Time now) const {
  const GateStatus current = status(now);
  if (!current.in_use) return {};
  const auto retry = std::chrono::ceil<std::chrono::seconds>(current.retry_after);
  return fail({ErrorCode::gpu_in_use,
               formatted("refused at admission: {}; retry in {}s", describe(current), retry.count()),
               Stage::admission, retry});
}

Error found_gpu_in_use() {
  return {ErrorCode::gpu_in_use,
          formatted("refused at placement: the job found the GPU taken; retry in {}s", kDefaultRetry / 1s),
          Stage::placement, std::chrono::duration_cast<std::chrono::milliseconds>(kDefaultRetry)};
}

std::string describe(const GateStatus& status) {
  switch (status.closed_by) {
    case GateSignal::start_up: return "the gate is closed until it has seen the desktop idle for long enough";
    case GateSignal::full_screen: return "the gate was closed by a full-screen program";
    case GateSignal::low_memory: return "the gate was closed by low free memory";
    case GateSignal::load_3d: return "the gate was closed by 3D load";
    case GateSignal::silence: return "the gate was closed by its probe's silence";
    case GateSignal::none: break;
  }
  return "the gate is open";
}

}  // namespace berth
