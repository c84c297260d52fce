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
  if (settled_peak_ && peak <= with_small_margin(*settled_peak_)) make_room_for_surge(now);
}

// If similar jobs rose again after they had settled, as at a first evaluation, this one will too.
Bytes LeaseFitter::expected_peak() const {
  double surge = 1;
  for (const double earlier : peaks_.recent(keys_).surges) surge = std::max(surge, earlier);
  return static_cast<Bytes>(
      std::min(static_cast<double>(*settled_peak_) * surge, static_cast<double>(cap_.ceiling())));
}

void LeaseFitter::settle() {
  settled_peak_ = cap_.peak();
  noted_ = expected_peak();
  peaks_.note_recent(keys_, noted_, std::nullopt);
  if (may_shrink_) cap_.shrink_to(std::min(with_small_margin(noted_), cap_.ceiling()));
}

// A fellow that is refused in its spike notes that just before its memory comes free. Those that still run
// ask for that memory now, or new jobs would take it and they would all be refused in turn.
void LeaseFitter::make_room_for_surge(Time now) {
  const std::int64_t changed_ms = peaks_.changed_ms();
  if (std::exchange(peaks_changed_ms_, changed_ms) != changed_ms) asks_until_ = now + settle_time_;
  if (now > asks_until_) return;
  const Bytes expected = expected_peak();
  if (static_cast<double>(expected) > static_cast<double>(*settled_peak_) * kSurgeWorthGrowingFor)
    cap_.ask_for(std::min(with_small_margin(expected), cap_.ceiling()));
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

void LeaseFitter::note_end(bool has_succeeded, Shortfall& shortfall) {
  // A job that failed for another reason may not have got as far as its peak.
  Bytes need = has_succeeded ? cap_.peak().value_or(0) : shortfall.refused_bytes.value_or(0);
  if (need == 0 || need > cap_.ceiling()) return;
  // A spike comes in pieces, so the first refusal shows little of it, and each further wrong guess loses real
  // work.
  if (!has_succeeded && settled_peak_)
    need = shortfall.likely_need =
        std::min(std::max({need, *settled_peak_ * 2, expected_peak()}), cap_.ceiling());
  note_need(std::max(need, settled_peak_.value_or(0)));
}

}  // namespace berth
