#include "programs/serve/server.hpp"

#include <sys/wait.h>

#include <algorithm>
#include <csignal>

#include "base/text.hpp"
#include "os/spawn.hpp"
#include "ui/console.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;
using Phase = LifeCycle::Phase;

// How long a dying server may take from closing its sockets to the end of its job.
constexpr Duration kTimeToDie = 1s;
// A request is held through a back-off only if that is over this soon. Else the client had better hear why.
constexpr Duration kHeldThroughBackOff = 5s;

// `berth run` ends like this after a `berth cancel`, whatever its command does with the signal.
bool was_told_to_end(int status) {
  return WIFSIGNALED(status) ? WTERMSIG(status) == SIGTERM : WEXITSTATUS(status) == 128 + SIGTERM;
}

bool has_reached_server(const Visit& visit) {
  return visit.stage == Visit::Stage::under_way || visit.stage == Visit::Stage::open_socket ||
         visit.stage == Visit::Stage::dropped;
}

}  // namespace

Server::Server(EventLoop& loop, ServerSettings settings)
    : loop_(loop), settings_(std::move(settings)), life_(settings_.times) {}

void Server::change(ServerSettings settings) {
  // The edit may be the cure for its failures, so it does not wait out its back-off.
  if (settings.launch != settings_.launch) {
    life_.replace();
    life_.forget_failures();
    failure_.clear();
  }
  settings_ = std::move(settings);
  life_.set_times(settings_.times);
  is_retired_ = false;
}

void Server::shut_down(bool at_once) {
  is_retired_ = true;
  life_.replace();
  for (const auto& visit : std::vector(visits_)) {
    if (at_once || !has_reached_server(*visit))
      turn_away(*visit,
                Answer::unavailable("shutting_down", "`berth serve` is ending; try again once it is back"));
  }
}

void Server::receive(std::shared_ptr<Visit> visit) {
  visits_.push_back(std::move(visit));
  has_news_ = true;
}

void Server::obey(const OrderServer& order) {
  if (!job_ || job_->token() != order.token) return;
  if (order.order == ServerOrder::stop && life_.order() != ServerOrder::stop)
    say(formatted("{} makes way for {}", name(), printable(order.for_whom)));
  life_.obey(order.order);
}

std::string Server::with_last_words(const std::string& what) const {
  const std::string words = job_ ? job_->last_words() : "";
  return formatted("{} {}{}{}; see `berth logs {}`", name(), what, words.empty() ? "" : ": ", words, name());
}

// The requests that this run was for fail. Those that were held for the next run stay.
void Server::fail_run(std::string_view code, const std::string& what, Time now) {
  const bool was_ready = life_.phase() == Phase::running;
  life_.note_failure(now);
  probe_.reset();
  failure_code_ = code;
  failure_ = what;
  say(failure_);
  for (const auto& visit : std::vector(visits_)) {
    if (has_reached_server(*visit)) turn_away(*visit, Answer::error(502, code, failure_));
    if (!was_ready) turn_away(*visit, why_not_served(now));
  }
  if (job_) job_->stop();
  if (!job_) life_.note_exit();
}

void Server::reap(Time now) {
  const auto status = job_ ? job_->reap() : std::nullopt;
  if (!status) return;
  if (life_.phase() != Phase::stopping && job_->refusal() && !job_->is_granted()) {
    const Error& refusal = *job_->refusal();
    fail_run(to_string(refusal.code), formatted("{} cannot start: {}", name(), refusal.message), now);
  } else if (life_.phase() == Phase::running && was_told_to_end(*status)) {
    // Someone has unloaded it, so it is no failure, and the next request starts it at once.
    fail_run("server_stopped", formatted("{} was told to end, as by `berth cancel`", name()), now);
    life_.forget_failures();
    failure_.clear();
  } else if (life_.phase() != Phase::stopping) {
    const std::string_view when = life_.phase() == Phase::running ? "" : " before it was ready";
    fail_run("server_failed",
             with_last_words(formatted("ended with {}{}", describe_wait_status(*status), when)), now);
  }
  job_.reset();
  life_.note_exit();
  has_news_ = true;
}

void Server::follow_start(Time now) {
  if (life_.phase() == Phase::waiting_for_lease && job_->is_granted()) {
    life_.note_granted(now);
    granted_at_ = now;
    ++starts_;
    probe_.emplace(loop_, job_->port(), settings_.ready_path, now);
  }
  if (probe_) probe_->advance(now);
  if (!probe_ || !probe_->has_passed()) return;
  probe_.reset();
  life_.note_ready(now);
  job_->note_ready();
  failure_.clear();
  say(formatted("{} is ready after {}", name(), format_duration(now - granted_at_)));
}

void Server::turn_away(Visit& visit, const Answer& answer) {
  if (std::exchange(visit.stage, Visit::Stage::over) == Visit::Stage::over) return;
  has_news_ = true;
  visit.turn_away(answer);
}

Answer Server::why_not_served(Time now) const {
  const Phase phase = life_.phase();
  if (now < life_.retry_at()) return Answer::unavailable(failure_code_, failure_, life_.retry_at() - now);
  if (phase == Phase::starting) return Answer::unavailable("starting", with_last_words("is still starting"));
  if (phase != Phase::waiting_for_lease)
    return Answer::unavailable("making_way",
                               formatted("{} is making way for other work, and then starts again", name()));
  const auto& waiting = job_->waiting();
  if (!waiting)
    return Answer::unavailable("unavailable", with_last_words("has had no answer from the broker"));
  // OpenAI's clients ignore a Retry-After of over a minute.
  const Duration retry_after = waiting->starts_in == kForever
                                   ? kUsualRetryAfter
                                   : std::clamp<Duration>(waiting->starts_in, kUsualRetryAfter, 60s);
  return Answer::unavailable("waiting", formatted("{} waits for memory: {}", name(), waiting->detail),
                             retry_after);
}

void Server::attend_to_held(Visit& visit, Time now) {
  const bool is_work = visit.purpose == Purpose::work;
  if (is_work ? life_.is_open() : life_.is_open_to_passive()) {
    visit.stage = Visit::Stage::under_way;
    has_news_ = true;
    if (is_work) life_.note_use(now);
    requests_ += is_work ? 1 : 0;
    return visit.admit(job_->port());
  }
  // A server that can be woken is healthy. Saying otherwise would have a monitor restart `berth serve`.
  if (visit.purpose == Purpose::health_check)
    return turn_away(visit, now < life_.retry_at() ? why_not_served(now) : Answer::healthy());
  if (!is_work && (life_.phase() == Phase::stopped || life_.phase() == Phase::stopping) &&
      traffic_.held == 0) {
    return turn_away(
        visit,
        Answer::unavailable(
            "stopped",
            formatted("{} is stopped, and this request does not wake it; send it work, or reload its page",
                      name())));
  }
  if (now >= after(visit.arrived, settings_.times.timeout) || life_.retry_at() > now + kHeldThroughBackOff)
    turn_away(visit, why_not_served(now));
}

void Server::attend_to(Visit& visit, Time now) {
  if (visit.stage == Visit::Stage::refused) {
    visit.stage = Visit::Stage::held;
    if (life_.phase() == Phase::running)
      fail_run("server_failed", with_last_words("has stopped listening"), now);
  }
  if (visit.stage == Visit::Stage::held) attend_to_held(visit, now);
  if (visit.stage == Visit::Stage::dropped && now >= visit.dropped_at + kTimeToDie)
    turn_away(visit, Answer::error(502, "server_failed", with_last_words("hung up without a valid answer")));
}

Traffic Server::traffic(Time now) const {
  Traffic traffic;
  for (const auto& visit : visits_) {
    const bool is_work = visit->purpose == Purpose::work;
    if (visit->stage == Visit::Stage::open_socket) {
      traffic.under_way += now < visit->busy_until ? 1 : 0;
    } else if (has_reached_server(*visit)) {
      ++(is_work ? traffic.under_way : traffic.passive_under_way);
    } else if (visit->stage != Visit::Stage::over && is_work) {
      ++traffic.held;
    }
  }
  return traffic;
}

void Server::act(LifeCycle::Action action, Time now) {
  if (action == LifeCycle::Action::start) {
    auto job = ServerJob::start(loop_, settings_.launch);
    if (job) job_ = std::move(*job);
    if (!job)
      fail_run(to_string(job.error().code), formatted("{} cannot start: {}", name(), job.error().message),
               now);
  } else if (action == LifeCycle::Action::give_up) {
    const std::string limit = format_duration(settings_.times.ready_timeout);
    fail_run("server_failed",
             with_last_words(formatted("did not answer on port {} within {}", job_->port(), limit)), now);
  } else if (action == LifeCycle::Action::stop) {
    probe_.reset();
    // Only silent WebSockets and passive requests are left. A server may wait for them before it exits.
    for (const auto& visit : std::vector(visits_)) {
      if (has_reached_server(*visit)) turn_away(*visit, why_not_served(now));
    }
    job_->stop();
  }
}

void Server::advance(Time now) {
  has_news_ = false;
  if (job_) job_->trim_log(now);
  follow_start(now);
  traffic_ = traffic(now);
  size_t held = 0;
  // A visit that ends can bring its connection's next request, which waits for the next turn.
  for (const auto& visit : std::vector(visits_)) {
    attend_to(*visit, now);
    if (visit->stage != Visit::Stage::held || ++held <= kMaxHeldRequests) continue;
    turn_away(*visit,
              Answer::unavailable("queue_full", formatted("{} requests already wait for {}; try again later",
                                                          kMaxHeldRequests, name())));
  }
  std::erase_if(visits_, [](const auto& visit) { return visit->stage == Visit::Stage::over; });
  traffic_ = traffic(now);
  if (is_retired_ && traffic_.held == 0) life_.replace();
  act(life_.advance(traffic_, now), now);
}

Time Server::next_deadline(Time now) const {
  if (has_news_) return kLongAgo;
  Time next = std::min(life_.next_deadline(now), probe_ ? probe_->next_deadline() : kNever);
  for (const auto& visit : visits_) {
    if (visit->stage == Visit::Stage::held)
      next = std::min(next, after(visit->arrived, settings_.times.timeout));
    if (visit->stage == Visit::Stage::dropped) next = std::min(next, visit->dropped_at + kTimeToDie);
    if (visit->busy_until > now) next = std::min(next, visit->busy_until);
  }
  return next;
}

ServerFacts Server::facts(Time now) const {
  ServerFacts facts = life_.facts(now);
  facts.name = name();
  facts.token = job_ ? job_->token() : 0;
  facts.has_failed = !failure_.empty();
  facts.counts = {traffic_.under_way, traffic_.held, requests_, starts_};
  return facts;
}

}  // namespace berth
