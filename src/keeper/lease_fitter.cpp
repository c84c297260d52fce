#include "keeper/lease_fitter.hpp"

#include <algorithm>

namespace berth {
namespace {

using namespace std::chrono_literals;

// A rise of less than this is allocator noise, and a job that has no more than this has not begun its work.
constexpr Bytes kNegligible = 32 * kMiB;
// A job that has only made its context is probably still loading its data, but it may just be tiny.
constexpr int kSettleTimesForAnEmptyJob = 120;
constexpr double kSurgeWorthGrowingFor = 1.05;

}  // namespace

void LeaseFitter::advance(Time now) {
  if (now < next_look_) return;
  next_look_ = now + std::clamp<Duration>(settle_time_ / 5, 10ms, 1s);
  const Bytes peak = cap_.peak().value_or(0);
  if (peak > peak_ + kNegligible) {
    peak_ = peak;
    steady_since_ = now;
  }
  if (settled_peak_ && peak > with_small_margin(noted_)) note_need(peak);
  const bool has_begun = peak > cap_.context_bytes() + kNegligible;
  const Duration patience = settle_time_ * (has_begun ? 1 : kSettleTimesForAnEmptyJob);
  if (!settled_peak_ && peak_ != 0 && now >= steady_since_ + patience) settle();
}

// If similar jobs rose again after they had settled, as at a first evaluation, this one will too.
void LeaseFitter::settle() {
  settled_peak_ = cap_.peak();
  double surge = 1;
  for (const double earlier : peaks_.recent(keys_).surges) surge = std::max(surge, earlier);
  noted_ = static_cast<Bytes>(
      std::min(static_cast<double>(*settled_peak_) * surge, static_cast<double>(cap_.ceiling())));
  peaks_.note_recent(keys_, noted_, std::nullopt);
  const Bytes size = std::min(with_small_margin(noted_), cap_.ceiling());
  if (may_shrink_) cap_.shrink_to(size);
  if (surge > kSurgeWorthGrowingFor) cap_.ask_for(size);
}

void LeaseFitter::note_need(Bytes need) {
  const auto surge = settled_peak_
                         ? std::optional(static_cast<double>(need) / static_cast<double>(*settled_peak_))
                         : std::nullopt;
  // Jobs that started since are a better guide to the next one's size, unless this one has proved itself
  // wrong.
  const bool is_news = need > noted_ + kNegligible || need + kNegligible < noted_;
  peaks_.note_recent(keys_, is_news ? std::optional(need) : std::nullopt, surge);
  noted_ = need;
}

void LeaseFitter::note_end(bool has_succeeded, const Shortfall& shortfall) {
  // A job that failed for another reason may not have got as far as its peak.
  Bytes need = has_succeeded ? cap_.peak().value_or(0) : shortfall.refused_bytes.value_or(0);
  if (need == 0 || need > cap_.ceiling()) return;
  // A spike comes in pieces, so the first refusal shows little of it, and each further wrong guess loses real
  // work.
  if (!has_succeeded && settled_peak_)
    need = std::min(std::max(need, *settled_peak_ * 5 / 2), cap_.ceiling());
  note_need(std::max(need, settled_peak_.value_or(0)));
}

}  // namespace berth
