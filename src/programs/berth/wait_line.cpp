#include "programs/berth/wait_line.hpp"

#include <unistd.h>

#include "base/text.hpp"
#include "os/clock.hpp"
#include "ui/console.hpp"
#include "ui/status_view.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

constexpr Duration kMaxPlainInterval = 300s;

// A job in the background must not draw over the prompt.
bool is_in_foreground() {
  const pid_t group = tcgetpgrp(STDERR_FILENO);
  return group < 0 || group == getpgrp();
}

std::string wanted(const Acquire& request, const Waiting& waiting) {
  const std::string size =
      waiting.wanted_bytes ? format_bytes(*waiting.wanted_bytes) : format_size(request.terms.size);
  return request.gpus == 1 ? size : formatted("{} x {}", request.gpus, size);
}

}  // namespace

std::string device_labels(const LeaseRecord& lease) {
  std::vector<std::string> labels;
  labels.reserve(lease.devices.size());
  for (const GrantedDevice& device : lease.devices) {
    labels.push_back(label_of(device));
  }
  return join(labels, ", ");
}

Duration WaitLine::show(const Waiting& waiting) {
  const Time now = monotonic_now();
  arrived_ = waiting.arrived;
  const std::string id = format_lease_id(waiting.id);
  const std::string available = available_or_unknown(waiting.available_bytes);
  const std::string reserved = format_bytes(waiting.reserved_bytes);
  const std::string elapsed = whole_seconds(now - waiting.arrived);
  std::string left =
      waiting.remaining == kForever
          ? "no time-out"
          : "gives up in " + format_duration(std::chrono::round<std::chrono::seconds>(waiting.remaining));

  if (waiting.starts_in != kForever) {
    const Duration limit = request_.terms.time_limit;
    left = formatted("starts in {}{}, {}", roughly(waiting.starts_in),
                     limit == kForever ? "" : " and ends in " + roughly(waiting.starts_in + limit), left);
  }
  const Display display = Display::of(STDERR_FILENO);
  const bool is_live = display.is_terminal && is_in_foreground();
  if (!is_live && now < next_plain_line_) return display.is_terminal ? 1s : next_plain_line_ - now;
  const std::string place = waiting.place_is_firm
                                ? formatted("place {} of {}", waiting.place, waiting.queue_length)
                                : formatted("one of {} waiting", waiting.queue_length);
  std::string line =
      formatted("{} waits for {} ({} available, {} reserved), {}, {} elapsed, {}: {}", id,
                wanted(request_, waiting), available, reserved, place, elapsed, left, waiting.detail);
  if (!is_live) {
    is_live_ = false;
    say(line);
    next_plain_line_ = now + plain_interval_;
    plain_interval_ = std::min(2 * plain_interval_, kMaxPlainInterval);
    return display.is_terminal ? 1s : next_plain_line_ - now;
  }
  // The live line is cut to the terminal's width, which would lose the advice at its end.
  if (!waiting.advice.empty() && !std::exchange(has_advised_, true)) interject(waiting.advice);
  line.insert(0, "berth: ");
  if (display_width(line) >= display.columns) {
    // Terse, so that who is in the way still fits on 80 columns.
    line = formatted("{} wants {}, {} avail, {} reserved, {}{} ({}): {}", id, wanted(request_, waiting),
                     available, reserved, waiting.place_is_firm ? formatted("#{}, ", waiting.place) : "",
                     elapsed, left, waiting.holders.empty() ? waiting.detail : waiting.holders);
  }
  is_live_ = true;
  write_all(STDERR_FILENO, formatted("\r{}\x1b[K", cut_to_width(line, display.columns - 1)));
  return 1s;
}

void WaitLine::erase() {
  if (std::exchange(is_live_, false) && is_in_foreground()) write_all(STDERR_FILENO, "\r\x1b[K");
}

void WaitLine::interject(std::string_view text) {
  erase();
  say(text);
}

void WaitLine::finish(const LeaseRecord* lease) {
  const bool wrote_plain_lines = next_plain_line_ != kLongAgo;
  erase();
  if (lease == nullptr || !arrived_ || !wrote_plain_lines) return;
  say(formatted("{} starts on {} after {}", format_lease_id(lease->id), device_labels(*lease),
                format_duration(monotonic_now() - *arrived_)));
}

}  // namespace berth
