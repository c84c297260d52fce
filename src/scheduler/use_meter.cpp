#include "scheduler/use_meter.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace berth {
namespace {

// After this many settle times, a job that has not worked on its card is taken never to do so. The means
// forget what is older, so that they follow a job from one phase to the next.
constexpr int kSettleTimesToPrepare = 60;
// A job that takes less of a core than this, and no more memory, only waits for something.
constexpr double kQuietCpuPercent = 20;
constexpr Bytes kQuietRise = 256 * 1024;
constexpr Duration kQuietBeforeIdle = std::chrono::milliseconds(200);
// A job that wakes often waits for a core each time, however little it then does.
constexpr int kMostWantedPerUsed = 4;

double share_of_time(Duration part, Duration whole) {
  return static_cast<double>(part.count()) / static_cast<double>(std::max<Duration::rep>(whole.count(), 1));
}

}  // namespace

Appetite Appetite::within_limits() const {
  return {load_percent ? std::optional(std::min(*load_percent, 100U)) : std::nullopt,
          std::min(cpu_percent, 100 * kMaxCpus), std::min(ram, kMaxBytes),
          std::clamp(preparation, Duration(), kMaxDuration), std::clamp(work, Duration(), kMaxDuration)};
}

void UseMeter::Mean::add(double sample, Duration lasted, Duration horizon) {
  covers += lasted;
  value += (sample - value) * std::min(share_of_time(lasted, std::min(covers, horizon)), 1.0);
}

std::uint32_t UseMeter::Mean::rounded() const { return static_cast<std::uint32_t>(std::lround(value)); }

Duration UseMeter::step_since(std::optional<Time>& last_look, Time now) const {
  return now - std::exchange(last_look, now).value_or(started_);
}

void UseMeter::note_load(std::optional<std::uint32_t> percent, bool is_crowded, Time now) {
  // One sample says nothing of a long gap before it, as after a restart of the broker.
  constexpr Duration kLongestStep = std::chrono::seconds(10);
  const Duration step = std::min(step_since(load_seen_, now), kLongestStep);
  card_tells_ = card_tells_ || percent.has_value();
  if (!percent) return;
  if (*percent == 0 && load_.covers == Duration()) {
    preparation_ += step;
    return;
  }
  work_ += step * *percent / 100;
  load_.add(*percent, step, kSettleTimesToPrepare * settle_);
  if (!is_crowded) uncrowded_load_.add(*percent, step, kSettleTimesToPrepare * settle_);
}

void UseMeter::note_host_use(const HostUse& use, Time now) {
  const Duration step = step_since(host_seen_, now);
  host_watched_ += step;
  ran_ += use.ran;
  const Duration wanted = std::min(use.ran + use.waited, kMostWantedPerUsed * use.ran);
  const double percent = std::min(100 * share_of_time(wanted, step), 100.0 * kMaxCpus);
  cpu_.add(percent, step, kSettleTimesToPrepare * settle_);
  last_cpu_percent_ = static_cast<std::uint32_t>(percent);

  const bool is_quiet =
      peak_ram_ && use.ram < *peak_ram_ + kQuietRise && 100 * share_of_time(use.ran, step) < kQuietCpuPercent;
  quiet_for_ = is_quiet ? quiet_for_ + step : Duration();
  ram_ = use.ram;
  peak_ram_ = std::max(peak_ram_.value_or(0), use.ram);
  ram_steady_for_ += step;
  if (*peak_ram_ > steady_ram_ + steady_ram_ / 20) {
    steady_ram_ = *peak_ram_;
    ram_steady_for_ = {};
  }
}

bool UseMeter::is_idle() const { return load_.covers == Duration() && quiet_for_ >= kQuietBeforeIdle; }

bool UseMeter::has_settled(Time now) const {
  if (is_idle() || now - started_ >= kSettleTimesToPrepare * settle_) return true;
  const bool host_is_steady = host_seen_ ? ram_steady_for_ >= settle_ : now - started_ >= settle_;
  return host_is_steady && (!card_tells_ || load_.covers >= settle_);
}

bool UseMeter::is_example(Time now) const {
  return !is_brief(now) && (!card_tells_ || load_.covers > Duration() || has_settled(now));
}

std::optional<std::uint32_t> UseMeter::proven_load(std::optional<std::uint32_t> of_kind) const {
  constexpr std::uint32_t kNoise = 5;
  if (load_.covers == Duration() && preparation_ >= kSettleTimesToPrepare * settle_) return 0;
  if (uncrowded_load_.covers >= settle_) return std::max(uncrowded_load_.rounded(), load_.rounded());
  if (load_.covers < settle_) return std::nullopt;
  if (of_kind && load_.rounded() <= *of_kind + *of_kind / 4 + kNoise) return std::nullopt;
  // It has taken all that a crowded card gave it, so it may want the whole card.
  return 100;
}

std::optional<std::uint32_t> UseMeter::mean_load_percent() const {
  if (!card_tells_) return std::nullopt;
  return static_cast<std::uint32_t>(std::lround(100 * share_of_time(work_, preparation_ + load_.covers)));
}

std::optional<double> UseMeter::mean_cpus() const {
  // The kernel counts a process's time in steps of 10 ms.
  constexpr Duration kShortestWatch = std::chrono::milliseconds(500);
  if (host_watched_ < kShortestWatch) return std::nullopt;
  return std::round(100 * share_of_time(ran_, host_watched_)) / 100;
}

}  // namespace berth
