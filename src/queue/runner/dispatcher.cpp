#include "queue/runner/dispatcher.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "os/log.hpp"
#include "os/mark.hpp"

namespace berth {

namespace {

constexpr Duration kPauseAfterFalseStart = std::chrono::milliseconds(20);
constexpr Duration kLongestHostPause = std::chrono::seconds(4);

SuspectCards::End what_it_says_of_the_card(const Evidence& evidence) {
  using End = SuspectCards::End;
  if (!evidence.was_seen_to_end()) return End::other;
  const Outcome& outcome = evidence.record->outcome;
  if (outcome.succeeded()) return End::succeeded;
  const bool has_other_cause = outcome.start_error != 0 || outcome.ended_by != Cause::none ||
                               outcome.ran_out_of_memory() || outcome.found_gpu_in_use;
  return has_other_cause ? End::other : End::failed;
}

}  // namespace

Dispatcher::Dispatcher(EventLoop& loop, const QueuePaths& paths, JobStore& store)
    : paths_(paths),
      store_(store),
      running_(loop, paths),
      asker_(loop, store, sizer_,
             {[this](const JobGrant& grant) { start(grant); },
              [this](JobId job, const Error& error) { refuse(job, error); },
              [this](JobId submission) { return running_.count_of_submission(submission); },
              [this] { return running_.count_without_lease(); }}),
      can_mark_(mark_of(getpid()) == kDaemonMark) {
  running_.on_stray_exit = [this](pid_t pid, int status) {
    asker_.note_exit(pid, status);
    if (on_stray_exit) on_stray_exit(pid, status);
  };
}

void Dispatcher::adopt_attempts() {
  running_.forget_all();
  for (OpenAttempt attempt : store_.attempts.under_way()) {
    attempt.is_cancelled = attempt.is_cancelled || to_cancel_.contains(attempt.job);
    const JobId submission = store_.jobs.get(attempt.job).job.submission;
    running_.adopt(attempt, submission,
                   store_.submissions.get(submission)->request.extras.mps_pipe_directory);
  }
}

void Dispatcher::load() {
  if (is_loaded_) return;
  adopt_attempts();
  asker_.note_queued(JobRange());
  is_loaded_ = true;
}

void Dispatcher::start_afresh_at(Time resumes) {
  resumes_ = resumes;
  is_loaded_ = false;
  // The records of what was settled are still there, to be read again.
  settled_.clear();
  asker_.start_afresh_at(resumes);
  try {
    adopt_attempts();
  } catch (const std::runtime_error&) {
    running_.forget_all();
  }
}

void Dispatcher::take_news(Time now) {
  if (now < resumes_) return;
  load();
  for (const Evidence& evidence : running_.take_ended(now)) settle(evidence);
  asker_.listen();
}

// The end of one job is mostly followed by the start of the next, and one write to the disk can serve both.
// So an end waits for a moment if the broker has been asked for more.
bool Dispatcher::awaits_commit() {
  return running_.keepers().has_prepared() || store_.transitions.has_queued_jobs() || !asker_.has_asked();
}

void Dispatcher::on_committed(const std::vector<JobEvent>& events) {
  running_.keepers().let_go();
  for (const OpenAttempt& attempt : std::exchange(settled_, {})) {
    running_.dispose_of(attempt);
    to_cancel_.erase(attempt.job);
  }
  for (const JobEvent& event : events) {
    if (event.to == JobState::queued) asker_.note_queued(event.jobs);
  }
}

void Dispatcher::ask_for_more(Time now) {
  if (is_loaded_) asker_.advance(now);
}

void Dispatcher::tidy_up(Time now) {
  running_.keepers().dismiss_spares(now);
  note_passed_tests();
  steer_clear_of_suspects();
  if (now > host_fault_at_ + 2 * host_pause_ + std::chrono::seconds(1)) {
    host_fault_.clear();
    host_pause_ = {};
  }
}

Time Dispatcher::next_deadline() const {
  return std::max(is_loaded_ ? std::min(running_.next_deadline(), asker_.next_deadline()) : kLongAgo,
                  resumes_);
}

// `berth clean` cannot remove that one, as its job's end cannot be recorded.
std::string Dispatcher::largest_running_log() {
  std::pair<Bytes, std::string> largest;
  for (const OpenAttempt& attempt : running_.among({JobRange()})) {
    struct stat file {};
    std::string path = running_.log_of(attempt);
    if (stat(path.c_str(), &file) == 0) largest = std::max(largest, {static_cast<Bytes>(file.st_size), path});
  }
  if (largest.first < kMiB) return "";
  return formatted("; or empty {}, which takes {}", largest.second, format_bytes(largest.first));
}

void Dispatcher::note_passed_tests() {
  for (const JobId job : suspects_.testing()) {
    for (const OpenAttempt& attempt : running_.among({{job, job}})) {
      const auto record = running_.gather(attempt).record;
      if (record && record->phase != AttemptRecord::Phase::prepared) suspects_.note_passed_test(job);
    }
  }
}

void Dispatcher::steer_clear_of_suspects() {
  const Time now = monotonic_now();
  if (!asker_.avoid(suspects_.avoided(now))) return;
  const std::string suspects = suspects_.describe(now);
  if (std::exchange(logged_suspects_, suspects) != suspects && !suspects.empty()) log_line(suspects);
}

// The grant may be of the memory that a job of the same sweep has just left, whose peak has yet to be
// learned.
bool Dispatcher::is_size_outdated(const Job& job, const JobGrant& grant) {
  if (!job.auto_size) return false;
  for (const OpenAttempt& attempt : running_.among({JobRange()}))
    learn(store_.jobs.get(attempt.job).job, running_.gather(attempt));
  return sizer_.size_for(job).size != grant.asked.size;
}

void Dispatcher::learn(const Job& job, const Evidence& evidence) {
  if (!job.auto_size || !evidence.was_seen_to_end()) return;
  sizer_.learn(job, evidence.record->outcome.measurement(job.latest.granted_bytes.value_or(0),
                                                         evidence.attempt.has_whole_device));
}

JobOrder Dispatcher::order_for(const Job& job, const JobGrant& grant) {
  JobOrder order{store_.submissions.spec_of(job),
                 {grant.job, job.attempts, job.index, paths_.result_of(grant.job)},
                 grant.granted,
                 grant.broker_pid,
                 running_.take_slot()};
  order.facts.log = order.spec.output.empty() ? paths_.log_of(grant.job) : order.spec.output;
  // A job that has been too small once keeps all that it is given.
  order.facts.may_shrink = job.reruns.enlargements == 0;
  Bytes& limit = order.granted.max_log_size;
  if (max_log_size != 0 && (limit == 0 || max_log_size < limit)) limit = max_log_size;
  return order;
}

void Dispatcher::start(const JobGrant& grant) {
  const LeaseRecord& lease = grant.granted.lease;
  // It must not find its last attempt's BERTH_RESULT.
  if (std::ranges::count(settled_, grant.job, &OpenAttempt::job) > 0) store_.commit();
  StoredJob stored = store_.jobs.get(grant.job);
  Job& job = stored.job;
  if (job.state != JobState::queued || is_size_outdated(job, grant)) {
    asker_.give_back(lease.token);
    // Another lane of its sweep may have been waiting for this very turn.
    return asker_.note_ended(job);
  }
  const Time now = monotonic_now();
  job.state = JobState::running;
  job.begin_attempt(lease);
  job.size_from = grant.asked.origin;

  if (suspects_.needs_test(grant.granted)) note_passed_tests();
  JobOrder order = order_for(job, grant);
  order.tests_cards = suspects_.needs_test(grant.granted);
  const auto keeper = running_.keepers().prepare(order, grant.broker);
  // Its slot is not used again, since that file may be what is wrong.
  if (!keeper) return back_off(keeper.error().message);
  const OpenAttempt attempt{grant.job,
                            boot_,
                            *keeper,
                            lease.token,
                            grant.asked.size == Size() && !lease.extras.has_leftovers,
                            lease.time_limit_ends(),
                            grant.granted.kill_grace,
                            order.record_slot,
                            false,
                            now,
                            order.spec.output};
  if (!can_mark_ && lease.id != 0) asker_.vouch_for(lease.id, keeper->pid);
  running_.add(attempt, job.submission, lease.extras.mps_pipe_directory);
  store_.save(stored);
  store_.attempts.save(attempt);
  suspects_.note_start(grant.job, lease.devices, order.tests_cards, now);
}

// Hanging up gives back the leases that no keeper has taken.
void Dispatcher::back_off(const std::string& host_fault) {
  const Time now = monotonic_now();
  if (!host_fault.empty()) {
    if (host_fault_.empty()) log_line("queued jobs cannot start: " + host_fault);
    // Jobs that were started together fail together, which counts once.
    if (now >= host_fault_at_ + host_pause_)
      host_pause_ = std::clamp(2 * host_pause_, 5 * kPauseAfterFalseStart, kLongestHostPause);
    host_fault_ = host_fault;
    host_fault_at_ = now;
  }
  asker_.hang_up_until(now + std::max(host_pause_, kPauseAfterFalseStart));
}

void Dispatcher::refuse(JobId id, const Error& error) {
  StoredJob stored = store_.jobs.get(id);
  Job& job = stored.job;
  if (error.code == ErrorCode::never_fits) {
    job.fall_back_to_whole_device();
  } else {
    job.state = JobState::cancelled;
    job.latest.ended_ms = wall_now_ms();
    job.latest.explain(error.code, error.message);
  }
  store_.save(stored);
  // Its lane has changed with its size.
  asker_.note_queued({id, id});
}

void Dispatcher::settle(const Evidence& evidence) {
  const JobId id = evidence.attempt.job;
  StoredJob stored = store_.jobs.get(id);
  learn(stored.job, evidence);
  if (!evidence.never_started()) {
    suspects_.note_passed_test(id);
  } else if (evidence.record->broken_card.empty()) {
    back_off(evidence.record->outcome.why);
  } else {
    suspects_.note_failed_test(evidence.record->broken_card, evidence.record->outcome.why, monotonic_now());
  }
  const auto submission = store_.submissions.get(stored.job.submission);
  if (const auto at_its_end = conclude(stored.job, evidence, *submission, wall_now_ms())) {
    store_.attempts.keep_end_of(*at_its_end);
    stored.ready_ms = store_.clock.now_ms();
  }
  store_.attempts.erase(id);
  store_.save(stored);
  settled_.push_back(evidence.attempt);
  suspects_.note_end(id, what_it_says_of_the_card(evidence), stored.job.state == JobState::failed,
                     monotonic_now());
  steer_clear_of_suspects();
  asker_.note_ended(stored.job);
}

bool Dispatcher::is_starting(JobId job) const {
  return std::ranges::any_of(running_.among({{job, job}}), [&](const OpenAttempt& attempt) {
    const Evidence evidence = running_.gather(attempt);
    return !evidence.record || evidence.never_started();
  });
}

JobRanges Dispatcher::mark_cancelled(const JobRanges& jobs) {
  std::vector<OpenAttempt> attempts = running_.among(jobs);
  JobRanges cancelled;
  for (const OpenAttempt& attempt : attempts) {
    to_cancel_.insert(attempt.job);
    cancelled.push_back({attempt.job, attempt.job});
  }
  for (OpenAttempt& attempt : attempts) {
    attempt.is_cancelled = true;
    store_.attempts.save(attempt);
  }
  return cancelled;
}

void Dispatcher::note_action(const ActOnJobs& act) {
  // The waiting ones go first, so that none starts in the place of one that is cancelled with it.
  asker_.withdraw(act.jobs);
  for (const OpenAttempt& attempt : running_.among(act.jobs)) {
    if (to_cancel_.erase(attempt.job) > 0) running_.cancel(attempt.job);
  }
  if (act.action == ActOnJobs::Action::retry) suspects_.try_again();
  steer_clear_of_suspects();
  if (act.may_queue_jobs()) asker_.allow_broker_start();
  if (!act.changes_request()) return;
  if (act.at_once) asker_.withdraw({JobRange()});
  for (const JobRange& jobs : act.at_once ? JobRanges{JobRange()} : act.jobs) asker_.note_queued(jobs);
}

void Dispatcher::note_submission() { asker_.allow_broker_start(); }

std::string Dispatcher::problem() const {
  if (host_fault_.empty() || !asker_.has_work()) return asker_.problem();
  return formatted("queued jobs cannot start: {}; they start when that is mended", host_fault_);
}

void Dispatcher::explain(Job& job) const {
  if (job.auto_size && is_in(job.state, kUnstarted)) {
    ChosenSize chosen = sizer_.size_for(job);
    job.size = chosen.size;
    job.size_from = std::move(chosen.origin);
  }
  // The store learns of a job's code only with its end.
  for (const OpenAttempt& attempt : running_.among({{job.id, job.id}}))
    job.latest.code = running_.gather(attempt).record.value_or(AttemptRecord()).outcome.code;
  if (job.state != JobState::queued) return;
  if (!host_fault_.empty()) return job.latest.explain(Cause::host, host_fault_);
  asker_.explain(job, store_.jobs.get(job.id).lane);
}

}  // namespace berth
