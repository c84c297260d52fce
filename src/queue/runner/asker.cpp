#include "queue/runner/asker.hpp"

#include <algorithm>

#include "job/command_reading.hpp"
#include "job/launch_plan.hpp"
#include "os/cpus.hpp"
#include "os/local_time.hpp"
#include "os/mark.hpp"
#include "os/socket.hpp"

namespace berth {

namespace {

constexpr Duration kPauseAfterRefusal = std::chrono::seconds(2);

}  // namespace

Asker::Asker(EventLoop& loop, JobStore& store, JobSizer& sizer, Handlers handlers)
    : store_(store), sizer_(sizer), handlers_(std::move(handlers)) {
  session_.watch_with(loop, [this] { has_mail_ = true; });
}

Window Asker::make_window() {
  const auto withdraw_one = [this](JobId job) {
    const auto request =
        std::ranges::find(requests_, job, [](const auto& entry) { return entry.second.job; });
    give_back(request->first);
    requests_.erase(request);
  };
  return {{[this](const JobLane& lane, size_t count) { return store_.jobs.front_of(lane, count); },
           [this](JobId job) { return ask_for(job); }, withdraw_one,
           [this](JobId job) { return sweep_of(job).group; }},
          {}};
}

// A sweep can have a lane for each of its jobs, so the answer is kept for the next.
const Asker::SweepFacts& Asker::sweep_of(JobId job) {
  if (!last_sweep_ || !last_sweep_->jobs.contains(job)) {
    const JobId sweep = store_.jobs.get(job).job.submission;
    last_sweep_ = {store_.submissions.jobs_of(sweep),
                   key_of_group(store_.submissions.get(sweep)->request.extras.group)};
  }
  return *last_sweep_;
}

void Asker::note_queued(JobRange jobs) {
  for (const auto& [lane, first] : store_.jobs.lanes_of(jobs)) {
    window_.note_queued(lane, first);
    has_queued_jobs_ = true;
  }
}

Asker::OpenRequest Asker::close_request(Token token) {
  OpenRequest request = std::move(requests_.extract(token).mapped());
  window_.note_answered(request.job);
  return request;
}

void Asker::withdraw_if(const std::function<bool(const OpenRequest&)>& is_meant) {
  for (auto next = requests_.begin(); next != requests_.end();) {
    const auto& [token, request] = *next++;
    if (!is_meant(request)) continue;
    give_back(token);
    close_request(token);
  }
}

void Asker::withdraw(const JobRanges& jobs) {
  withdraw_if([&](const OpenRequest& request) {
    const auto range = std::ranges::lower_bound(jobs, request.job, {}, &JobRange::last);
    // Under a limit, it may have to give its turn to one that has changed.
    return request.is_limited || (range != jobs.end() && range->contains(request.job));
  });
  // The limit itself may have changed.
  for (const auto& [limit, shapes] : std::exchange(at_limit_, {})) {
    for (const std::uint64_t shape : shapes) window_.note_ended(shape);
  }
}

void Asker::note_ended(const Job& job) {
  for (const JobId limit : {job.submission, JobId{0}}) {
    const auto waiting = at_limit_.extract(limit);
    for (const std::uint64_t shape : waiting ? waiting.mapped() : std::set<std::uint64_t>())
      window_.note_ended(shape);
  }
}

bool Asker::avoid(AvoidedCards devices) {
  if (devices == avoided_) return false;
  avoided_ = std::move(devices);
  withdraw_if([](const OpenRequest&) { return true; });
  return true;
}

// What was granted but not taken ends by itself, as no process carries its mark.
void Asker::hang_up_until(Time time) {
  session_.hang_up_until(time);
  withdraw_if([](const OpenRequest&) { return true; });
}

void Asker::start_afresh_at(Time time) {
  session_.hang_up_until(time);
  requests_.clear();
  last_sweep_.reset();
  window_ = make_window();
}

void Asker::hand_over(Granted granted) {
  if (!requests_.contains(granted.lease.token)) return;
  OpenRequest request = close_request(granted.lease.token);
  if (refused_lane_ == request.lane) refused_lane_.reset();
  if (request.sized_by.is_learned) sizer_.note_grant(request.sized_by.cap, granted.lease);
  handlers_.on_granted(
      {request.job, std::move(granted), session_.paths(), broker_pid_, std::move(request.size)});
}

void Asker::listen() {
  for (Granted& granted : std::exchange(own_grants_, {})) hand_over(std::move(granted));
  // The flag stays up if a handler throws, as more may have been read already.
  while (has_mail_) {
    auto message = session_.receive();
    has_mail_ = message.has_value();
    if (message) on_message(std::move(*message));
  }
}

void Asker::on_message(BrokerMessage message) {
  if (BrokerLink* link = session_.link()) foreign_servers_due_ = foreign_servers_.on_message(*link, &message);
  if (const auto* offer = std::get_if<Offer>(&message)) session_.tell(Accept{offer->id});
  if (const auto* refused = std::get_if<Refused>(&message);
      refused != nullptr && refused->queue_cancelled_at != Time()) {
    store_.cancel_submitted_by(store_.clock.ms_at(refused->queue_cancelled_at), refused->error.message);
    return withdraw({JobRange()});
  }
  if (auto* granted = std::get_if<Granted>(&message)) {
    hand_over(std::move(*granted));
  } else if (auto* waiting = std::get_if<Waiting>(&message);
             waiting != nullptr && requests_.contains(waiting->token)) {
    const JobLane& lane = requests_.at(waiting->token).lane;
    if (refused_lane_ == lane) refused_lane_.reset();
    window_.set_explanation(lane, {waiting->reason, std::move(waiting->detail)});
  } else if (const auto* refused = std::get_if<Refused>(&message);
             refused != nullptr && requests_.contains(refused->token)) {
    on_refusal(*refused);
  }
}

// A typo in the config, or a driver that is late after a boot, must not fail a whole queue.
void Asker::on_refusal(const Refused& refusal) {
  const OpenRequest request = close_request(refusal.token);
  const Error& error = refusal.error;
  const bool may_try_whole = request.sized_by.is_learned && request.size.size != Size();
  if (error.code == ErrorCode::cancelled || (error.code == ErrorCode::never_fits && may_try_whole))
    return handlers_.on_refused(request.job, error);
  window_.pause(request.lane, monotonic_now() + kPauseAfterRefusal);
  window_.set_explanation(request.lane, {error.code, error.message});
  refused_lane_ = request.lane;
}

void Asker::advance(Time now) {
  has_queued_jobs_ = store_.jobs.count(any_of(JobState::queued)) > 0;
  if (!session_.is_connected()) {
    withdraw_if([](const OpenRequest&) { return true; });
    if (!has_queued_jobs_ || now < session_.next_deadline()) return;
    session_.use_paths(client_paths());
  }
  if (session_.advance(now)) {
    broker_pid_ = peer_of(session_.descriptor()).value_or(Credentials{}).pid;
    foreign_servers_.on_new_connection();
  }
  if (!session_.is_connected()) return;
  if (now >= foreign_servers_due_)
    foreign_servers_due_ = foreign_servers_.on_message(*session_.link(), nullptr);
  while (!not_yet_.empty() && not_yet_.begin()->first <= wall_clock_ms(now))
    window_.note_ended(not_yet_.extract(not_yet_.begin()).value().second);
  if (has_asked_for_learned_sizes_ && sizer_.take_news(now)) {
    has_asked_for_learned_sizes_ = false;
    withdraw_if([&](const OpenRequest& request) {
      has_asked_for_learned_sizes_ = has_asked_for_learned_sizes_ || request.sized_by.is_learned;
      return request.sized_by.is_learned && sizer_.answer(request.sized_by).size != request.size.size;
    });
  }
  if (now >= window_.next_deadline()) window_.fill(now);
}

Time Asker::next_deadline() const {
  if (!own_grants_.empty()) return kLongAgo;
  if (!session_.is_connected()) return has_queued_jobs_ ? session_.next_deadline() : kNever;
  if (has_mail_) return kLongAgo;
  const Time now = monotonic_now();
  const Time next_start =
      not_yet_.empty() ? kNever
                       : now + std::chrono::milliseconds(not_yet_.begin()->first - wall_clock_ms(now) + 1);
  return std::min({session_.next_deadline(), window_.next_deadline(), foreign_servers_due_, next_start,
                   has_asked_for_learned_sizes_ && has_asked() ? sizer_.next_look() : kNever});
}

Window::Asked Asker::ask_for(JobId id) {
  const StoredJob stored = store_.jobs.get(id);
  const Job& job = stored.job;
  const auto submission = store_.submissions.get(job.submission);
  if (submission->is_damaged) {
    store_.fail_unstarted(job.submission, Cause::cannot_run,
                          "its stored command is damaged; submit it again");
    return Window::Asked::gone;
  }
  if (is_held_back(stored, *submission)) return Window::Asked::at_limit;
  JobSizer::Question question = sizer_.question_for(job);
  ChosenSize chosen = sizer_.answer(question);
  Acquire request = request_for(stored, *submission, chosen);
  if (submission->needs_lease()) {
    session_.tell(request);
  } else {
    request.token = own_grants_.emplace_back(grant_without_lease(request)).lease.token;
  }
  has_asked_for_learned_sizes_ = has_asked_for_learned_sizes_ || job.auto_size;
  requests_.emplace(request.token, OpenRequest{id, job.submission, stored.lane, std::move(question),
                                               std::move(chosen), submission->at_once != 0});
  return Window::Asked::yes;
}

bool Asker::is_held_back(const StoredJob& stored, const Submission& submission) {
  const JobId sweep = stored.job.submission;
  if (submission.not_before_ms > wall_now_ms()) {
    not_yet_.emplace(submission.not_before_ms, stored.lane.shape);
    return true;
  }
  const auto asked = [&] {
    return static_cast<size_t>(
        std::ranges::count(requests_, sweep, [](const auto& entry) { return entry.second.submission; }));
  };
  if (submission.at_once != 0 && asked() + handlers_.running_of(sweep) >= submission.at_once) {
    at_limit_[sweep].insert(stored.lane.shape);
    return true;
  }
  // No memory holds these back, so without a limit a whole sweep would start at once.
  const Pace& pace = submission.request.terms.pace;
  const size_t most =
      std::max((pace.usable_cpus != 0 ? pace.usable_cpus : host_cpus()) / std::max(pace.cpus, 1U), 1U);
  if (submission.needs_lease() || submission.at_once != 0 ||
      own_grants_.size() + handlers_.running_without_lease() < most)
    return false;
  at_limit_[0].insert(stored.lane.shape);
  return true;
}

Acquire Asker::request_for(const StoredJob& stored, const Submission& submission, const ChosenSize& size) {
  const Job& job = stored.job;
  JobSpec spec = store_.submissions.spec_of(job);
  Acquire request = std::move(spec.request);
  // The members of a sweep have commands of their own, which its request knows nothing of.
  if (job.index) {
    const CommandReading reading = read_command(spec.command.arguments);
    reading.limit_to_named_cards(request);
    if (reading.handover.kind == Handover::Kind::attached && !job.auto_size) request.terms.untracked = true;
    request.extras.runs_docker = reading.runs_docker();
    request.rest_of_sweep = JobRange{job.id, sweep_of(job.id).jobs.last}.count();
  }
  request.avoid = avoided_.doubtful;
  request.keep_off = avoided_.broken;
  request.token = new_token_for_submitted_job(session_.paths().socket);
  if (request.name == job.name) request.name = display_name(job.name, job.index);
  request.priority = job.priority;
  job.fill_in(request, size);
  request.timeout = kForever;
  // `berth change` can have added --pack.
  if (spec.packs) request.terms.pace.is_paced = false;
  if (Pace& pace = request.terms.pace; pace.kind != 0) pace.expected = sizer_.appetite_of(pace.kind);
  // Within one millisecond, the lower number is the older.
  request.arrived = store_.clock.monotonic(stored.arrived_ms) + Duration(job.id % 1'000'000);
  // Under a limit, its turn has only now come.
  auto ready_ms = submission.at_once != 0 ? store_.clock.now_ms() : stored.ready_ms;
  if (submission.not_before_ms != 0)
    ready_ms = std::max<std::optional<std::int64_t>>(
        ready_ms, store_.clock.now_ms() - (wall_now_ms() - submission.not_before_ms));
  if (ready_ms > stored.arrived_ms)
    request.held_back = std::chrono::milliseconds(*ready_ms - stored.arrived_ms);
  request.extras.job = job.id;
  request.extras.queue = queue_id_;
  return request;
}

bool Asker::lacks_broker() const { return has_queued_jobs_ && session_.problem(); }

std::string Asker::problem() const {
  if (lacks_broker()) return session_.problem()->message;
  const auto* refusal = has_queued_jobs_ && refused_lane_ ? window_.explanation_of(*refused_lane_) : nullptr;
  return refusal != nullptr ? "queued jobs cannot start: " + refusal->detail : "";
}

void Asker::explain(Job& job, const JobLane& lane) const {
  if (lacks_broker()) return job.latest.explain(Cause::no_broker, problem());
  if (const std::int64_t time_ms = store_.submissions.get(job.submission)->not_before_ms;
      time_ms > wall_now_ms())
    return job.latest.explain(Cause::not_before,
                              "it starts no earlier than " + local_time_with_zone(time_ms));
  if (window_.waits_for_own_limit(lane))
    return job.latest.explain(Cause::at_once, store_.submissions.get(job.submission)->at_once != 0
                                                  ? "its sweep runs as many as it may at once"
                                                  : "jobs without a GPU take all the cores of this host");
  const auto* last_word = window_.explanation_of(lane);
  if (last_word != nullptr && last_word->reason != Reason())
    return job.latest.explain(last_word->reason, last_word->detail);
  job.latest.explain(Cause::order, "it waits its turn");
}

}  // namespace berth
