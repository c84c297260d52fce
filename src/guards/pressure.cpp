#include <array>
#include <atomic>
#include <deque>
#include <limits>
#include <map>
#include <mutex>
#include <utility>

#include "base/units.hpp"
#include "berth/pressure.hpp"
#include "guards/names.hpp"

namespace berth {
namespace {

constexpr Bytes kMost = std::numeric_limits<Bytes>::max();
// While a callback is slow, changes beyond this many are merged into the last.
constexpr size_t kMaxUndelivered = 1024;

double fraction_of(Bytes used, Bytes budget) {
  return used == 0 ? 0
                   : (budget == 0 ? std::numeric_limits<double>::infinity()
                                  : static_cast<double>(used) / static_cast<double>(budget));
}

// The most use that is still under `threshold`. By search, since 0.8 * 1000 need not be 800 in floating
// point.
Bytes most_under(double threshold, Bytes budget) {
  Bytes low = 0;
  for (Bytes high = budget; low < high;) {
    const Bytes middle = high - (high - low) / 2;
    if (fraction_of(middle, budget) < threshold) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return low;
}

// For each level, the most use that stays within it.
using Tops = std::array<Bytes, 4>;

Tops tops_for(Bytes budget, const PressureThresholds& thresholds, double lowered_by) {
  // 0.8 - 0.02 is a hair over 0.78.
  const double slack = lowered_by == 0 ? 0 : lowered_by + 1e-12;
  return {most_under(thresholds.warning() - slack, budget), most_under(thresholds.critical() - slack, budget),
          lowered_by == 0 ? budget : most_under(1 - slack, budget), kMost};
}

size_t level_in(const Tops& tops, Bytes used) {
  size_t level = 0;
  while (used > tops[level]) ++level;
  return level;
}

}  // namespace

std::string_view to_string(Pressure level) noexcept { return to_string<Pressure>(level); }

Result<PressureThresholds> PressureThresholds::make(double warning, double critical, double hysteresis) {
  // Written so that NaN fails it.
  if (!(0 <= hysteresis && hysteresis < warning && warning < critical && critical <= 1)) {
    return fail(ErrorCode::invalid,
                "warning {}, critical {} and hysteresis {} are not in order; use 0 <= hysteresis < warning < "
                "critical <= 1",
                warning, critical, hysteresis);
  }
  PressureThresholds thresholds;
  thresholds.warning_ = warning;
  thresholds.critical_ = critical;
  thresholds.hysteresis_ = hysteresis;
  return thresholds;
}

struct PressureMonitor::State {
  struct Listener {
    std::optional<Pressure> only;
    std::shared_ptr<const Callback> callback;
  };

  // What update() reads without the lock: a sequence lock, whose count is odd while these are being changed.
  std::atomic<std::uint64_t> sequence = 0;
  std::atomic<Pressure> level = Pressure::normal;
  std::atomic<Bytes> least = 0;
  std::atomic<Bytes> most = 0;
  std::atomic<Bytes> budget = 0;

  std::mutex mutex;
  PressureThresholds thresholds;
  Tops rising{};
  Tops falling{};
  std::map<CallbackId, Listener> listeners;
  CallbackId next_id = 1;
  std::deque<PressureChange> undelivered;
  bool delivering = false;

  void publish(size_t new_level, Bytes new_budget) {
    ++sequence;
    level = static_cast<Pressure>(new_level);
    least = new_level == 0 ? 0 : falling[new_level - 1] + 1;
    most = rising[new_level];
    budget = new_budget;
    ++sequence;
  }

  void rescale(Bytes new_budget) {
    rising = tops_for(new_budget, thresholds, 0);
    falling = tops_for(new_budget, thresholds, thresholds.hysteresis());
    publish(static_cast<size_t>(level.load()), new_budget);
  }

  Pressure update(Bytes used, std::optional<Bytes> new_budget) {
    const std::uint64_t before = sequence;
    const Pressure seen = level;
    const bool unchanged = used >= least && used <= most && (!new_budget || *new_budget == budget);
    return unchanged && before % 2 == 0 && sequence == before ? seen : change(used, new_budget);
  }

  [[gnu::noinline]] Pressure change(Bytes used, std::optional<Bytes> new_budget) {
    std::unique_lock lock(mutex);
    if (new_budget && *new_budget != budget) rescale(*new_budget);
    const Pressure from = level;
    const size_t held = std::min(static_cast<size_t>(from), level_in(falling, used));
    publish(std::max(held, level_in(rising, used)), budget);
    const Pressure to = level;
    if (to == from) return to;

    PressureChange next{from, to, fraction_of(used, budget), used, budget};
    if (undelivered.size() >= kMaxUndelivered) {
      next.from = undelivered.back().from;
      undelivered.pop_back();
    }
    if (next.from != next.to) undelivered.push_back(next);
    if (!delivering) deliver(lock);
    return to;
  }

  void deliver(std::unique_lock<std::mutex>& lock) {
    for (delivering = true; !undelivered.empty(); undelivered.pop_front()) {
      const PressureChange next = undelivered.front();
      // By id, since a callback may add and remove others.
      const CallbackId end = next_id;
      CallbackId last = 0;
      for (auto entry = listeners.begin(); entry != listeners.end() && entry->first < end;
           entry = listeners.upper_bound(last)) {
        last = entry->first;
        if (entry->second.only.value_or(next.to) != next.to) continue;
        auto callback = entry->second.callback;
        lock.unlock();
        try {
          (*callback)(next);
        } catch (...) {  // One listener's failure must not reach whoever happened to allocate.
        }
        callback.reset();
        lock.lock();
      }
    }
    delivering = false;
  }

  CallbackId add(std::optional<Pressure> only, Callback callback) {
    Listener listener{only, std::make_shared<const Callback>(std::move(callback))};
    const std::lock_guard lock(mutex);
    listeners.emplace(next_id, std::move(listener));
    return next_id++;
  }
};

PressureMonitor::PressureMonitor(std::uint64_t budget_bytes, PressureThresholds thresholds)
    : state_(std::make_unique<State>()) {
  state_->thresholds = thresholds;
  state_->rescale(budget_bytes);
}

PressureMonitor::PressureMonitor(PressureMonitor&&) noexcept = default;
PressureMonitor& PressureMonitor::operator=(PressureMonitor&&) noexcept = default;
PressureMonitor::~PressureMonitor() = default;

Pressure PressureMonitor::update(std::uint64_t used_bytes) {
  return state_->update(used_bytes, std::nullopt);
}

Pressure PressureMonitor::update(std::uint64_t used_bytes, std::uint64_t budget_bytes) {
  return state_->update(used_bytes, budget_bytes);
}

void PressureMonitor::set_thresholds(PressureThresholds thresholds) {
  const std::lock_guard lock(state_->mutex);
  if (std::exchange(state_->thresholds, thresholds) != thresholds) state_->rescale(state_->budget);
}

Pressure PressureMonitor::level() const noexcept { return state_->level; }

PressureMonitor::CallbackId PressureMonitor::on_change(Callback callback) {
  return state_->add(std::nullopt, std::move(callback));
}

PressureMonitor::CallbackId PressureMonitor::on_level(Pressure level, Callback callback) {
  return state_->add(level, std::move(callback));
}

void PressureMonitor::remove(CallbackId id) {
  std::unique_lock lock(state_->mutex);
  // What the callback owns is destroyed outside the lock too.
  const auto removed = state_->listeners.extract(id);
  lock.unlock();
}

}  // namespace berth
