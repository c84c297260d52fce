#include "programs/web/live.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "os/clock.hpp"
#include "programs/web/live_events.hpp"
#include "ui/usage_view.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

constexpr std::uint32_t kWaitersListed = 100;
constexpr std::uint32_t kFinishedListed = 100;
constexpr Duration kUsageInterval = 5s;
constexpr int kRestPerUsageTime = 100;
// The rest are kept for /v1/gate and /metrics.
constexpr size_t kMaxStreams = HttpServer::kMaxConnections / 2;

}  // namespace

Live::Live(EventLoop& loop, HttpServer& server, OwnQueue& own_queue)
    : server_(server),
      own_queue_(own_queue),
      feed_(
          loop, 1s, [this](Result<Status> status, Time now) { on_status(std::move(status), now); },
          [this](const Event& event) { on_event(event); }),
      history_line_(loop),
      spans_{{"5m", Timeline(1s, 300)}, {"1h", Timeline(10s, 360)}, {"1d", Timeline(kDayStep, 360)}} {
  feed_.list_waiters(kWaitersListed);
  feed_.list_ended_work();
}

void Live::serve(HttpServer::ExchangeId id, const HttpRequest& request) {
  const std::string name = request.span.value_or("5m");
  const auto span = std::ranges::find(spans_, name, &Span::name);
  if (span == spans_.end())
    return server_.respond(id, text_response(400, quote(name) + " is not a span. Use 5m, 1h or 1d."));
  if (count_streams() >= kMaxStreams) {
    HttpResponse refused = text_response(
        503, formatted("{} pages are open already, which is the limit. Close one.", kMaxStreams));
    refused.headers = {{"Retry-After", "10"}};
    return server_.respond(id, std::move(refused));
  }
  span->streams.push_back(id);
  server_.open_stream(id);
  const bool is_owner = is_from_owner(request);
  if (is_owner) owners_streams_.push_back(id);
  server_.push(id, visitor_event(is_owner));
  const Time now = monotonic_now();
  server_.push(id, whole_timeline_event(span->timeline, status_ ? status_time_ : now));
  if (!status_) return;
  server_.push(id, status_event(*status_, own_queue_.id()));
  for (const SharedText& last : {finished_, usage_, faults_}) {
    if (last) server_.push(id, last);
  }
  ask_the_record(now);
}

void Live::on_status(Result<Status> status, Time now) {
  // Leases may have ended unseen.
  if (!status || !status_ || !*status_ || (*status_)->broker.pid != status->broker.pid) {
    finished_is_stale_ = true;
    has_the_day_ = false;
  }
  status_ = std::move(status);
  status_time_ = now;
  const bool is_watched = count_streams() > 0;
  if (*status_) own_queue_.follow(**status_, !owners_streams_.empty());
  // Here, and not at the event, so that a storm of faults costs one question a second.
  if (std::exchange(has_new_fault_, false)) has_the_day_ = false;
  for (Span& span : spans_) {
    if (*status_) span.timeline.record(**status_, now);
    if (!*status_) span.timeline.note_no_broker(now);
    if (span.streams.empty()) continue;
    const SharedText latest = latest_points_event(span.timeline, now);
    for (const HttpServer::ExchangeId id : span.streams) server_.push(id, latest);
  }
  if (!is_watched) return;
  push_to_all(status_event(*status_, own_queue_.id()));
  ask_the_record(now);
}

void Live::on_event(const Event& event) {
  if (event.kind == EventKind::released) finished_is_stale_ = true;
  if (event.kind != EventKind::fault) return;
  has_new_fault_ = true;
  for (Span& span : spans_) span.timeline.note_fault(event.device, event.message);
}

void Live::ask_the_record(Time now) {
  if (!status_ || !*status_ || history_line_.is_busy()) return;
  if (!std::exchange(has_the_day_, true)) return ask_for_day(now);
  if (now >= usage_due_) return ask_for_usage(now);
  if (std::exchange(finished_is_stale_, false)) ask_for_finished(now);
}

void Live::ask_for_day(Time now) {
  const auto deliver = [this](Result<BrokerMessage> answer) {
    const Time then = monotonic_now();
    if (const auto reply = reply_as<DayReply>(std::move(answer))) {
      Span& day = spans_.back();
      day.timeline.add_recorded(reply->points, then, wall_clock_ms(then));
      const SharedText whole = whole_timeline_event(day.timeline, then);
      for (const HttpServer::ExchangeId id : day.streams) server_.push(id, whole);
      push_to_all(faults_ = faults_event(reply->faults));
    }
    ask_the_record(then);
  };
  history_line_.ask(GetDay{}, deliver, now);
}

void Live::ask_for_usage(Time now) {
  usage_due_ = now + kUsageInterval;
  const auto deliver = [this, now](Result<BrokerMessage> answer) {
    const Time then = monotonic_now();
    // The sums of a busy week take a while, and must not keep the broker's thread at work.
    usage_due_ = std::max(usage_due_, then + kRestPerUsageTime * (then - now));
    if (auto reply = reply_as<UsageSums>(std::move(answer)))
      push_to_all(usage_ = usage_event(std::move(reply->rows)));
    ask_the_record(then);
  };
  history_line_.ask(last_week(), deliver, now);
}

void Live::ask_for_finished(Time now) {
  const auto deliver = [this](Result<BrokerMessage> answer) {
    const auto reply = reply_as<HistoryReply>(std::move(answer));
    if (!reply) finished_is_stale_ = true;
    if (!reply) return;
    finished_ = finished_event(reply->leases);
    push_to_all(finished_);
  };
  history_line_.ask(GetHistory{kFinishedListed}, deliver, now);
}

size_t Live::count_streams() {
  const auto is_closed = [&](HttpServer::ExchangeId id) { return !server_.is_open(id); };
  std::erase_if(owners_streams_, is_closed);
  size_t count = 0;
  for (Span& span : spans_) {
    std::erase_if(span.streams, is_closed);
    count += span.streams.size();
  }
  return count;
}

void Live::push_to_all(const SharedText& text) {
  for (const Span& span : spans_) {
    for (const HttpServer::ExchangeId id : span.streams) server_.push(id, text);
  }
}

void Live::advance(Time now) {
  feed_.advance(now);
  history_line_.advance(now);
}

Time Live::next_deadline() const { return std::min(feed_.next_deadline(), history_line_.next_deadline()); }

}  // namespace berth
