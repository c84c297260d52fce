#include "programs/replay/timeline.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/text.hpp"
#include "programs/replay/report.hpp"

namespace berth::replay {
namespace {

using namespace std::chrono_literals;

// In pixels.
constexpr int kLeft = 110;
constexpr int kPlotWidth = 1000;
constexpr int kMargin = 24;
constexpr int kStripHeight = 44;
constexpr int kStripGap = 5;
constexpr int kTextHeight = 20;

// With more, a job would be thinner than a pixel.
constexpr size_t kMaxBoxedStays = 400;
constexpr std::array kJobColors{"#4477aa", "#66ccee", "#228833", "#ccbb44", "#aa3377", "#44aa99", "#8877cc"};
constexpr const char* kWaitingColor = "#ee6677";

std::string xml_text(std::string_view text) {
  std::string escaped = printable(text, 200);
  replace_all(escaped, "&", "&amp;");
  replace_all(escaped, "<", "&lt;");
  replace_all(escaped, ">", "&gt;");
  // XML forbids these two code points.
  replace_all(escaped, "\xEF\xBF\xBE", "?");
  replace_all(escaped, "\xEF\xBF\xBF", "?");
  return escaped;
}

// A quantity's mean over each pixel's stretch of time.
class Profile {
 public:
  void add(double from, double to, double amount) {
    step(from, amount);
    step(to, -amount);
  }
  [[nodiscard]] std::vector<double> means() const {
    std::vector<double> sums(kPlotWidth);
    std::partial_sum(changes_.begin(), changes_.begin() + kPlotWidth, sums.begin());
    return sums;
  }

 private:
  void step(double at, double amount) {
    const auto pixel = static_cast<size_t>(at);
    const double before = at - std::floor(at);
    changes_.at(pixel) += amount * (1 - before);
    changes_.at(pixel + 1) += amount * before;
  }

  std::vector<double> changes_ = std::vector<double>(kPlotWidth + 2);
};

class Timeline {
 public:
  Timeline(std::span<const Job> jobs, std::span<const Outcome> outcomes) : jobs_(jobs), outcomes_(outcomes) {
    for (const Outcome& outcome : outcomes) span_ = std::max(span_, outcome.span);
  }

  std::string draw() {
    for (const Outcome& outcome : outcomes_) draw_outcome(outcome);
    return formatted(
        R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}" )"
        R"(font-family="sans-serif" font-size="12" fill="#222">)"
        "\n{3}\n"
        R"(<rect width="{0}" height="{1}" fill="#fff"/>)"
        "\n{2}</svg>\n",
        kLeft + kPlotWidth + kMargin, top_, body_, kTimelineTitle);
  }

 private:
  [[nodiscard]] double x_of(Duration time) const {
    return static_cast<double>(time.count()) / static_cast<double>(span_.count()) * kPlotWidth;
  }

  void draw_outcome(const Outcome& outcome) {
    body_ += formatted(R"(<text x="{}" y="{}" font-size="14"><tspan font-weight="bold">{}</tspan> on {}: )"
                       "mean wait {}, longest {}, utilization {:.1f}%</text>\n",
                       kLeft, top_ + 10, xml_text(outcome.policy), describe_cards(outcome.cards),
                       format_duration(outcome.mean_wait), format_duration(outcome.max_wait),
                       outcome.utilization * 100);
    top_ += kTextHeight;
    std::vector<std::vector<const Stay*>> by_card(outcome.cards.size());
    for (const Stay& stay : outcome.stays) by_card[stay.card].push_back(&stay);
    for (size_t card = 0; card < by_card.size(); ++card) {
      const auto capacity = static_cast<double>(outcome.cards[card]);
      begin_strip(formatted("card {}", card), format_bytes(outcome.cards[card]));
      if (outcome.stays.size() <= kMaxBoxedStays) {
        draw_boxes(by_card[card], capacity);
      } else {
        Profile reserved;
        for (const Stay* stay : by_card[card])
          reserved.add(x_of(stay->start), x_of(stay->end), static_cast<double>(stay->bytes));
        draw_area(reserved.means(), capacity, kJobColors[0]);
      }
      end_strip();
    }
    draw_waiters(outcome);
    draw_axis();
  }

  // Within a strip, y runs up from its floor.
  void begin_strip(std::string_view label, std::string_view scale) {
    body_ += formatted(R"(<text x="{0}" y="{1}" text-anchor="end">{2}</text>)"
                       R"(<text x="{0}" y="{3}" text-anchor="end" fill="#666">{4}</text>)"
                       R"svg(<g transform="translate({5} {6}) scale(1 -1)">)svg"
                       R"(<rect width="{7}" height="{8}" fill="#f0f0f0"/>)"
                       "\n",
                       kLeft - 8, top_ + 19, label, top_ + 34, scale, kLeft, top_ + kStripHeight, kPlotWidth,
                       kStripHeight);
  }
  void end_strip() {
    body_ += "</g>\n";
    top_ += kStripHeight + kStripGap;
  }

  void draw_area(const std::vector<double>& means, double full, const char* color) {
    body_ += formatted(R"(<path fill="{}" d="M0 0)", color);
    double last = 0;
    for (size_t pixel = 0; pixel < means.size(); ++pixel) {
      const double height = std::round(std::max(0.0, means[pixel]) / full * kStripHeight * 10) / 10;
      if (height != last) body_ += formatted("H{}V{}", pixel, height);
      last = height;
    }
    body_ += formatted("H{}V0Z\"/>\n", kPlotWidth);
  }

  // A card's memory has no addresses here, so a job rests on those that started before it, and sinks as they
  // end.
  void draw_boxes(const std::vector<const Stay*>& stays, double capacity) {
    const auto height_of = [&](const Stay* stay) {
      return static_cast<double>(stay->bytes) / capacity * kStripHeight;
    };
    std::vector<const Stay*> below;
    for (const Stay* stay : stays) {
      std::erase_if(below, [&](const Stay* other) { return other->end <= stay->start; });
      double floor = 0;
      for (const Stay* other : below) floor += height_of(other);
      std::string lower = formatted("M{:.1f} {:.1f}", x_of(stay->start), floor);
      std::string upper = formatted("H{:.1f}Z", x_of(stay->start));
      for (const Stay* other : below) {
        if (other->end >= stay->end) break;
        upper.insert(0, formatted("H{:.1f}V{:.1f}", x_of(other->end), floor + height_of(stay)));
        floor -= height_of(other);
        lower += formatted("H{:.1f}V{:.1f}", x_of(other->end), floor);
      }
      const Job& job = jobs_[stay->job];
      body_ += formatted(
          R"(<path fill="{}" stroke="#fff" stroke-width="0.4" d="{}H{:.1f}V{:.1f}{}">)"
          "<title>{}: {}, waited {}, ran {}</title></path>\n",
          kJobColors[stay->job % kJobColors.size()], lower, x_of(stay->end), floor + height_of(stay), upper,
          xml_text(job.name.empty() ? describe(job) : job.name), format_bytes(stay->bytes),
          format_duration(stay->start - job.arrival), format_duration(stay->end - stay->start));
      below.insert(std::ranges::upper_bound(below, stay->end, {}, &Stay::end), stay);
    }
  }

  void draw_waiters(const Outcome& outcome) {
    Profile waiting;
    const Stay* previous = nullptr;
    for (const Stay& stay : outcome.stays) {
      if (previous == nullptr || previous->job != stay.job)
        waiting.add(x_of(jobs_[stay.job].arrival), x_of(stay.start), 1);
      previous = &stay;
    }
    const std::vector<double> means = waiting.means();
    const double most = std::max(1.0, std::ceil(std::ranges::max(means) - 1e-6));
    begin_strip("waiting", formatted("0 to {}", most));
    draw_area(means, most, kWaitingColor);
    end_strip();
  }

  [[nodiscard]] Duration tick_step() const {
    constexpr auto kSteps = std::to_array<Duration>(
        {1ms, 10ms, 100ms, 1s, 5s, 15s, 1min, 5min, 15min, 1h, 3h, 12h, 24h, 48h, 120h, 240h, 480h, 1200h});
    const auto is_sparse = [&](Duration step) { return span_ / step <= 12; };
    if (const auto* step = std::ranges::find_if(kSteps, is_sparse); step != kSteps.end()) return *step;
    Duration step = 2400h;
    while (!is_sparse(step)) step *= 2;
    return step;
  }

  void draw_axis() {
    const Duration step = tick_step();
    for (Duration::rep tick = 0; tick <= span_ / step; ++tick) {
      body_ +=
          formatted(R"(<path stroke="#666" d="M{0:.1f} {1}v5"/>)"
                    R"(<text x="{0:.1f}" y="{2}" text-anchor="middle" fill="#666">{3}</text>)"
                    "\n",
                    kLeft + x_of(tick * step), top_ - kStripGap, top_ + 13, format_duration(tick * step));
    }
    top_ += kTextHeight + kMargin;
  }

  std::span<const Job> jobs_;
  std::span<const Outcome> outcomes_;
  Duration span_ = 1ms;
  int top_ = kMargin;
  std::string body_;
};

}  // namespace

std::string draw_timeline(std::span<const Job> jobs, std::span<const Outcome> outcomes) {
  return Timeline(jobs, outcomes).draw();
}

}  // namespace berth::replay
