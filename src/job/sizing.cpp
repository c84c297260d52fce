#include "job/sizing.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace berth {
namespace {

constexpr Bytes kLeastMargin = 64 * kMiB;
constexpr Bytes kSizeStep = 16 * kMiB;

Bytes with_percent_more(Bytes peak, Bytes percent) {
  const Bytes wanted = peak + std::max(peak * percent / 100, kLeastMargin);
  return std::min((wanted + kSizeStep - 1) / kSizeStep * kSizeStep, kMaxBytes);
}

}  // namespace

Bytes with_margin(Bytes peak) { return with_percent_more(peak, 15); }

Bytes with_small_margin(Bytes peak) { return with_percent_more(peak, 2); }

std::string size_to_ask_for(Bytes peak) {
  const Bytes wanted = peak + peak / 10;
  const bool in_gib = wanted > 4 * kGiB;
  const Bytes step = in_gib ? kGiB : 16 * kMiB;
  const Bytes rounded = (wanted + step - 1) / step * step;
  return in_gib ? formatted("{}G", rounded / kGiB) : formatted("{}M", rounded / kMiB);
}

SizeOrigin SizeOrigin::parse(std::string_view text) {
  const size_t colon = text.find(':');
  const auto kind = value_named<Kind>(text.substr(0, colon));
  return kind && colon != std::string_view::npos
             ? SizeOrigin{*kind, std::string(trim(text.substr(colon + 1)))}
             : SizeOrigin();
}

std::string to_string(const SizeOrigin& origin) {
  return origin == SizeOrigin() ? "" : formatted("{}: {}", to_string(origin.kind), origin.explanation);
}

ChosenSize choose_size(const SizeQuestion& job, std::optional<Bytes> highest,
                       const std::vector<Bytes>& recent) {
  ChosenSize chosen{Size(), {SizeOrigin::Kind::measuring, "a whole GPU, as its peak is not known yet"}};
  if (!recent.empty() && job.can_run_again) {
    // A wrong guess can be mended, so the latest job's peak will do.
    chosen =
        job.own.value_or(ChosenSize{Size::of_bytes(with_small_margin(recent.back())),
                                    {SizeOrigin::Kind::learned, formatted("a recent peak of {}; it can grow",
                                                                          format_bytes(recent.back()))}});
  } else if (highest) {
    const Bytes peak = recent.empty() ? *highest : std::ranges::max(recent);
    chosen = {Size::of_bytes(with_margin(peak)),
              {SizeOrigin::Kind::learned, formatted("a peak of {}, and a margin", format_bytes(peak))}};
    // The job's own size stands, unless another job has shown since that even more is needed.
    if (job.own && (job.own->size.unit != Size::Unit::bytes || job.own->size.amount >= chosen.size.amount))
      chosen = *job.own;
  } else if (job.own) {
    chosen = *job.own;
  }
  // A job falls back to a whole GPU only if its size fits none, so the GPU is then smaller than its maximum.
  if (job.max_bytes == 0 || chosen.origin.kind == SizeOrigin::Kind::whole ||
      (chosen.size.unit == Size::Unit::bytes && chosen.size.amount <= job.max_bytes))
    return chosen;
  const bool is_measuring = chosen.origin.kind == SizeOrigin::Kind::measuring;
  return {Size::of_bytes(job.max_bytes),
          {chosen.origin.kind, is_measuring ? "its --vram-max, as its peak is not known yet"
                                            : chosen.origin.explanation + ", within its --vram-max"}};
}

std::optional<Bytes> peak_to_learn(const Measurement& run, std::optional<Bytes> known) {
  // One member of a sweep that no device can hold must not make all the others ask for a whole one.
  if (run.ran_out_of_memory && run.had_whole_device) return std::nullopt;
  // A refused allocation may be a mistake of any size, so it teaches the others only so much.
  const Bytes need = std::max(run.peak.value_or(0), std::min(run.refused_bytes.value_or(0), 2 * run.granted));
  if (need <= known.value_or(0) || (!run.succeeded && !known)) return std::nullopt;
  return need;
}

std::optional<Size> larger_size(const Measurement& run, std::uint32_t enlargements) {
  if (run.had_whole_device || enlargements >= kMaxEnlargements) return std::nullopt;
  if (enlargements + 1 == kMaxEnlargements) return Size();
  // A refusal shows how much was needed so far. If that has been too little once, more allocations follow it.
  const bool shows_need = run.refused_bytes && !only_filled_cap(*run.refused_bytes, run.granted);
  const Bytes least = shows_need && enlargements == 0 ? 0 : 2 * run.granted;
  const Bytes need = std::max({run.peak.value_or(0), run.refused_bytes.value_or(0), run.likely_need});
  return Size::of_bytes(
      std::clamp(least, run.can_grow ? with_small_margin(need) : with_margin(need), kMaxBytes));
}

}  // namespace berth
