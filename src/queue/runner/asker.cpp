#include "queue/runner/asker.hpp"

#include <fcntl.h>

#include <algorithm>
#include <climits>

#include "client/broker_start.hpp"
#include "job/command_reading.hpp"
#include "os/clock.hpp"
#include "os/socket.hpp"
#include "queue/runner/sizer.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

// Enough to start several jobs for one write to the disk; few enough that they never hold others up for long.
constexpr size_t kAsksPerLane = 8;
// Past the first, only a higher priority is asked for.
constexpr size_t kUsualAsks = 512;
constexpr size_t kMaxAsks = 1024;
constexpr Duration kPauseAfterRefusal = 2s;
constexpr Duration kBacklogInterval = 250ms;

// Of equal times the lower number is the older.
Time arrival_of(const Job& job) {
  static const Time kEpoch = monotonic_now() - std::chrono::milliseconds(wall_clock_ms(monotonic_now()));
  return kEpoch + std::chrono::milliseconds(job.queued_ms) + Duration(job.ids.first % 1'000'000);
}

}  // namespace

void Asker::note_queued(const StoredJob& stored) {
  const auto [entry, is_new] = lanes_.try_emplace(stored.lane);
  LaneState& state = entry->second;
  const JobId id = stored.job.ids.first;
  state.next = is_new || !state.may_have_more ? id : std::min(state.next, id);
  state.may_have_more = true;
  next_fill_ = kLongAgo;
}

void Asker::reload_lanes() {
  const auto found = store_.lanes();
  std::erase_if(lanes_,
                [&](const auto& entry) { return entry.second.asked == 0 && !found.contains(entry.first); });
  for (const auto& [lane, first] : found) {
    LaneState& state = lanes_[lane];
    state.next = first;
    state.may_have_more = true;
    state.is_at_limit = false;
  }
  next_fill_ = kLongAgo;
}

void Asker::note_ended(std::uint64_t shape) {
  for (auto lane = lanes_.lower_bound({shape, INT_MIN, INT64_MIN});
       lane != lanes_.end() && lane->first.shape == shape; ++lane) {
    lane->second.is_at_limit = false;
  }
  next_fill_ = kLongAgo;
}

Asker::Ask Asker::forget(Asks::iterator ask) {
  Ask forgotten = std::move(asks_.extract(ask).mapped());
  asked_jobs_.erase(forgotten.job);
  LaneState& state = lanes_.at(forgotten.lane);
  --state.asked;
  state.next = std::min(state.next, forgotten.job);
  state.may_have_more = true;
  note_ended(forgotten.lane.shape);
  return forgotten;
}

void Asker::withdraw_if(const std::function<bool(const Ask&)>& is_meant) {
  for (auto next = asks_.begin(); next != asks_.end();) {
    const auto ask = next++;
    if (!is_meant(ask->second)) continue;
    give_back(ask->first);
    forget(ask);
  }
}

void Asker::withdraw(const JobRanges& jobs) {
  withdraw_if([&](const Ask& ask) {
    const auto range = std::ranges::lower_bound(jobs, ask.job, {}, &JobRange::last);
    // Under a limit, it may have to give its turn to one that has changed.
    return ask.is_limited || (range != jobs.end() && range->first <= ask.job);
  });
}

void Asker::withdraw_sized_by(CommandKey command) {
  withdraw_if([&](const Ask& ask) { return ask.sized_by == command; });
}

bool Asker::avoid(std::vector<std::string> devices) {
  if (devices == avoided_) return false;
  avoided_ = std::move(devices);
  withdraw_if([](const Ask&) { return true; });
  return true;
}

void Asker::give_back(Token token) {
  if (link_) link_->tell(Withdraw{token});
}

void Asker::vouch_for(LeaseId lease, pid_t keeper) {
  if (link_) link_->tell(Started{lease, keeper, 0});
}

// What was granted but not taken ends by itself, as no process carries its mark.
void Asker::hang_up_until(Time time) {
  watch_.reset();
  link_.reset();
  withdraw_if([](const Ask&) { return true; });
  next_attempt_ = time;
}

void Asker::connect(Time now) {
  pause_ = std::clamp<Duration>(2 * pause_, 5ms, 1s);
  next_attempt_ = now + pause_;
  // A system broker may have been installed since the last time.
  broker_ = client_paths();
  auto link = BrokerLink::try_connect(broker_);
  if (link && !*link && may_start_broker_ && broker_.starts_by_itself())
    link = start_broker(broker_).and_then([&](bool) { return BrokerLink::try_connect(broker_); });
  if (!link || !*link) {
    problem_ = !link ? link.error().message
                     : formatted("no broker is running at {}; {}", broker_.socket,
                                 broker_.starts_by_itself() ? "run `berth broker start`"
                                                            : "jobs start again when it is back");
    return;
  }
  link_ = std::move(*link);
  broker_pid_ = peer_of(link_->descriptor()).value_or(Credentials{}).pid;
  watch_.emplace(loop_, Fd(fcntl(link_->descriptor(), F_DUPFD_CLOEXEC, 0)), [this] { has_mail_ = true; });
  problem_.clear();
  next_fill_ = kLongAgo;
}

void Asker::listen() {
  const Time now = monotonic_now();
  // The flag stays up if a handler throws, as more may have been read already.
  while (link_ && has_mail_) {
    auto message = link_->receive(kLongAgo);
    if (!message) return hang_up_until(now + pause_);
    has_mail_ = message->has_value();
    if (*message) on_message(std::move(**message), now);
  }
}

void Asker::on_message(BrokerMessage message, Time now) {
  if (const auto* offer = std::get_if<Offer>(&message)) link_->tell(Accept{offer->id});
  // Not on connecting, which works with a broker on its way out too.
  if (std::holds_alternative<Granted>(message) || std::holds_alternative<Waiting>(message)) {
    pause_ = {};
    may_start_broker_ = true;
  }
  if (std::holds_alternative<Stopping>(message)) may_start_broker_ = false;
  if (auto* granted = std::get_if<Granted>(&message);
      granted != nullptr && asks_.contains(granted->lease.token)) {
    Ask ask = forget(asks_.find(granted->lease.token));
    if (refused_lane_ == ask.lane) refused_lane_.reset();
    handlers_.on_granted({ask.job, std::move(*granted), broker_, broker_pid_, std::move(ask.size)});
  } else if (auto* waiting = std::get_if<Waiting>(&message);
             waiting != nullptr && asks_.contains(waiting->token)) {
    const JobLane& lane = asks_.at(waiting->token).lane;
    if (refused_lane_ == lane) refused_lane_.reset();
    LaneState& state = lanes_.at(lane);
    state.reason = std::move(waiting->reason);
    state.detail = std::move(waiting->detail);
  } else if (const auto* refused = std::get_if<Refused>(&message);
             refused != nullptr && asks_.contains(refused->token)) {
    on_refusal(asks_.find(refused->token), refused->error, now);
  }
}

// A typo in the config, or a driver that is late after a boot, must not fail a whole queue.
void Asker::on_refusal(Asks::iterator ask, const Error& error, Time now) {
  const Ask refused = forget(ask);
  const bool may_try_whole = refused.sized_by && refused.size.size != Size();
  if (error.code == ErrorCode::cancelled || (error.code == ErrorCode::never_fits && may_try_whole))
    return handlers_.on_refused(refused.job, error);
  LaneState& state = lanes_.at(refused.lane);
  state.resumes = now + kPauseAfterRefusal;
  state.reason = to_string(error.code);
  state.detail = error.message;
  refused_lane_ = refused.lane;
}

void Asker::advance(Time now) {
  if (!link_ && has_work() && now >= next_attempt_) connect(now);
  if (!has_work()) problem_.clear();
  if (link_ && now >= next_fill_) fill_lanes(now);
  if (now >= backlog_due_) report_backlog();
}

Time Asker::next_deadline() const {
  if (!link_) return has_work() ? next_attempt_ : kNever;
  return has_mail_ ? kLongAgo : std::min(next_fill_, backlog_due_);
}

void Asker::fill_lanes(Time now) {
  next_fill_ = kNever;
  backlog_due_ = std::min(backlog_due_, now + kBacklogInterval);
  std::vector<decltype(lanes_)::iterator> wanting;
  int least_asked = INT_MAX;
  for (auto lane = lanes_.begin(); lane != lanes_.end(); ++lane) {
    const LaneState& state = lane->second;
    if (state.asked > 0) least_asked = std::min(least_asked, lane->first.priority);
    if (state.resumes > now) next_fill_ = std::min(next_fill_, state.resumes);
    if (state.may_have_more && !state.is_at_limit && state.asked < kAsksPerLane && state.resumes <= now)
      wanting.push_back(lane);
  }
  std::ranges::sort(wanting, {},
                    [](auto lane) { return std::pair(-lane->first.priority, lane->second.next); });
  for (const auto lane : wanting) {
    if (asks_.size() >= (lane->first.priority > least_asked ? kMaxAsks : kUsualAsks)) break;
    fill(lane->first, lane->second);
    if (lane->second.asked == 0 && !lane->second.may_have_more) lanes_.erase(lane);
  }
}

void Asker::fill(const JobLane& lane, LaneState& state) {
  for (const JobId id : store_.front_of(lane, kAsksPerLane + 1)) {
    if (asked_jobs_.contains(id)) continue;
    state.next = id;
    if (state.asked >= kAsksPerLane) return;
    const StoredJob stored = store_.find(id).value();
    const JobId first_job = stored.job.submission;
    const auto submission = store_.submission(first_job);
    state.is_at_limit = submission->at_once != 0 &&
                        asked_of(first_job) + handlers_.running_of(first_job) >= submission->at_once;
    if (state.is_at_limit) return;
    ask_for(stored, *submission);
    ++state.asked;
  }
  state.may_have_more = false;
}

size_t Asker::asked_of(JobId submission) const {
  return static_cast<size_t>(
      std::ranges::count_if(asks_, [&](const auto& entry) { return entry.second.submission == submission; }));
}

void Asker::ask_for(const StoredJob& stored, const Submission& submission) {
  const Job& job = stored.job;
  const auto sized_by = job.auto_size ? std::optional(submission.command_key) : std::nullopt;
  ChosenSize chosen = choose_size(job, sized_by ? peaks_.find(*sized_by) : std::nullopt);
  Acquire request = submission.request;
  // The members of a sweep have commands of their own, which its request knows nothing of.
  if (job.index) {
    const CommandReading reading = read_command(store_.arguments_of(job));
    reading.limit_to_named_cards(request);
    if (reading.handover.kind == Handover::Kind::attached && !job.auto_size) request.terms.untracked = true;
  }
  request.avoid = avoided_;
  request.token = new_token(broker_.socket);
  request.name = display_name(job.name, job.index);
  request.priority = job.priority;
  request.terms.resize(chosen.size);
  request.up_to_quota = job.auto_size;
  request.timeout = kForever;
  request.arrived = arrival_of(job);
  // Under a limit, its turn has only now come.
  const auto ready_ms = submission.at_once != 0 ? wall_clock_ms(monotonic_now()) : stored.ready_ms;
  if (ready_ms > job.queued_ms) request.held_back = std::chrono::milliseconds(*ready_ms - job.queued_ms);
  request.extras.job = job.ids.first;
  link_->tell(request);
  asks_.emplace(request.token, Ask{job.ids.first, job.submission, stored.lane, sized_by, std::move(chosen),
                                   submission.at_once != 0});
  asked_jobs_.insert(job.ids.first);
}

void Asker::report_backlog() {
  backlog_due_ = kNever;
  if (!link_) return;
  const JobStates waiting = any_of(JobState::queued, JobState::blocked);
  link_->tell(Backlog{less(store_.tally({JobRange()}, waiting).of(waiting), asks_.size())});
}

std::string Asker::problem() const {
  const auto lane = refused_lane_ ? lanes_.find(*refused_lane_) : lanes_.end();
  if (!problem_.empty() || lane == lanes_.end()) return problem_;
  return "queued jobs cannot start: " + lane->second.detail;
}

void Asker::explain(Job& job, const JobLane& lane) const {
  const auto found = lanes_.find(lane);
  if (!problem_.empty()) {
    job.reason = "no_broker";
    job.detail = problem_;
  } else if (found != lanes_.end() && found->second.is_at_limit && found->second.asked == 0) {
    job.reason = "at_once";
    job.detail = "its sweep runs as many as it may at once";
  } else if (found != lanes_.end() && !found->second.reason.empty()) {
    job.reason = found->second.reason;
    job.detail = found->second.detail;
  } else {
    job.reason = "order";
    job.detail = "it waits its turn";
  }
}

}  // namespace berth
