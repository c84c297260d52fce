#include "queue/runner/runner.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include "os/clock.hpp"
#include "os/log.hpp"
#include "os/signals.hpp"
#include "queue/runner/sizer.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

constexpr Duration kIdleLife = 10s;
constexpr Duration kCheckInterval = 1s;
constexpr Duration kPauseAfterFailure = 2s;
constexpr Duration kPauseAfterFalseStart = 20ms;
// The end of one job is mostly followed by the start of the next, and one write to the disk serves both.
constexpr Duration kCommitDelay = 5ms;

std::int64_t now_ms() { return wall_clock_ms(monotonic_now()); }

std::string device_names(const LeaseRecord& lease) {
  std::string names;
  for (const GrantedDevice& device : lease.devices)
    names += (names.empty() ? "" : ",") + (device.kind == "pool" ? device.id : std::to_string(device.index));
  return names;
}

SuspectCards::End what_it_says_of_the_card(const Evidence& evidence) {
  using End = SuspectCards::End;
  if (!evidence.was_seen_to_end()) return End::other;
  const Outcome& outcome = evidence.record->outcome;
  if (outcome.succeeded()) return End::succeeded;
  const bool has_other_cause = outcome.start_error != 0 || outcome.ended_by != Outcome::EndedBy::itself ||
                               evidence.told_of_out_of_memory || evidence.found_gpu_in_use;
  return has_other_cause ? End::other : End::failed;
}

}  // namespace

Runner::Runner(QueuePaths paths, JobStore store, Fd listener)
    : paths_(std::move(paths)),
      store_(std::move(store)),
      signals_(loop_, open_signal_reader(signal_set({SIGCHLD, SIGTERM, SIGINT})), [this] { on_signals(); }),
      server_(loop_, std::move(listener)),
      running_(loop_, paths_),
      asker_(loop_, store_, peaks_,
             {[this](const JobGrant& grant) { start(grant); },
              [this](JobId job, const Error& error) { refuse(job, error); },
              [this](JobId submission) { return running_.of_submission(submission).size(); }}),
      slurm_(loop_, store_,
             {[this](JobId job) {
                if (store_.settle_dependants({job, job}, now_ms())) asker_.reload_lanes();
              },
              [this](ClientId client, const SlurmSeen& seen) { server_.send(client, seen); }}),
      last_busy_(monotonic_now()),
      next_check_(last_busy_) {}

void Runner::run() {
  while (is_serving_) {
    loop_.run_once(next_deadline());
    const Time now = monotonic_now();
    try {
      take_turn(now);
    } catch (const StoreFailure& failure) {
      recover_from(failure.what(), now);
    }
    while (const auto incoming = server_.next_request()) answer(*incoming);
    if (now >= next_check_) check_purpose(now);
  }
  // Left behind, it would tell keepers that this runner was killed.
  unlink(paths_.socket.c_str());
}

void Runner::take_turn(Time now) {
  if (!is_loaded_ && now >= resumes_) load();
  while (const auto evidence = now >= resumes_ ? running_.next_ended(now) : std::nullopt) settle(*evidence);
  if (now >= resumes_) slurm_.take_news(now);
  asker_.listen();
  if (store_.has_changes())
    commit_due_ = std::min(commit_due_, asker_.has_asked() ? now + kCommitDelay : now);
  if (running_.keepers().has_prepared() || now >= commit_due_) commit();
  asker_.advance(now);
  if (!store_.has_changes() && now >= resumes_) slurm_.advance(now, !followers_.empty());
  tell_followers(now);
}

Time Runner::next_deadline() const {
  const Time work_due = std::max(is_loaded_ ? running_.next_deadline() : kLongAgo, resumes_);
  const Time slurm_due = store_.has_changes() ? kNever : std::max(slurm_.next_deadline(), resumes_);
  return std::min({work_due, slurm_due, asker_.next_deadline(), commit_due_, followers_due_, next_check_});
}

void Runner::on_signals() {
  while (const auto signal = read_signal(signals_.descriptor())) {
    if (signal->number != SIGCHLD) is_serving_ = false;
  }
  running_.reap();
}

void Runner::adopt_attempts() {
  running_.forget_all();
  for (Attempt attempt : store_.attempts()) {
    attempt.is_cancelled = attempt.is_cancelled || uncommitted_cancels_.contains(attempt.token);
    running_.adopt(attempt, store_.find(attempt.job).value().job.submission);
  }
}

// `berth clean` cannot remove that one, as its job's end cannot be recorded.
std::string Runner::largest_running_log() {
  std::pair<Bytes, std::string> largest;
  for (const Attempt& attempt : running_.among({JobRange()})) {
    struct stat file {};
    std::string path = paths_.log_of(attempt.job);
    if (stat(path.c_str(), &file) == 0) largest = std::max(largest, {static_cast<Bytes>(file.st_size), path});
  }
  if (largest.first < kMiB) return "";
  return formatted("; or empty {}, which takes {}", largest.second, format_bytes(largest.first));
}

void Runner::load() {
  adopt_attempts();
  asker_.reload_lanes();
  is_loaded_ = true;
  problem_.clear();
}

void Runner::recover_from(const std::string& problem, Time now) {
  if (std::exchange(last_logged_, problem) != problem) log_line(problem);
  problem_ = problem;
  resumes_ = now + kPauseAfterFailure;
  commit_due_ = followers_due_ = kNever;
  store_.roll_back();
  slurm_.answer_all(problem);
  // The records of what was settled are still there, to be read again.
  settled_.clear();
  asker_.hang_up_until(resumes_);
  is_loaded_ = false;
  try {
    adopt_attempts();
    problem_ += largest_running_log();
  } catch (const StoreFailure&) {
    running_.forget_all();
  }
}

void Runner::commit() {
  commit_due_ = kNever;
  if (!store_.has_changes()) return;
  store_.commit();
  running_.keepers().let_go();
  for (const Attempt& attempt : std::exchange(settled_, {})) running_.dispose_of(attempt);
  for (auto& [client, follower] : followers_) follower.has_news = true;
  followers_due_ = kLongAgo;
}

// The grant may be of the memory that a job of the same sweep has just left, whose peak has yet to be
// learned.
bool Runner::is_size_outdated(const StoredJob& stored, const JobGrant& grant) {
  if (!stored.job.auto_size) return false;
  const CommandKey command = store_.submission(stored.job.submission)->command_key;
  for (const Attempt& attempt : running_.among({JobRange()})) {
    const Evidence evidence = running_.gather(attempt);
    if (evidence.was_seen_to_end()) learn(store_.find(attempt.job).value().job, evidence);
  }
  return choose_size(stored.job, peaks_.find(command)).size != grant.asked.size;
}

// As above, the grant may be of a card that a job has just failed on, and this process has yet to hear of it.
bool Runner::has_card_become_suspect(const LeaseRecord& lease) {
  if (!suspects_.has_doubts_about(lease.devices)) return false;
  for (const Attempt& attempt : running_.among({JobRange()})) {
    const Evidence evidence = running_.gather(attempt);
    if (evidence.was_seen_to_end())
      suspects_.note_end(attempt.job, what_it_says_of_the_card(evidence), monotonic_now());
  }
  return steer_clear_of_suspects();
}

bool Runner::steer_clear_of_suspects() {
  if (!asker_.avoid(suspects_.avoided())) return false;
  const std::string suspects = suspects_.describe();
  if (std::exchange(logged_suspects_, suspects) != suspects && !suspects.empty()) log_line(suspects);
  return true;
}

void Runner::learn(const Job& job, const Evidence& evidence) {
  if (!job.auto_size) return;
  const CommandKey command = store_.submission(job.submission)->command_key;
  if (peaks_.learn(command, evidence.measurement(job))) asker_.withdraw_sized_by(command);
}

void Runner::start(const JobGrant& grant) {
  const LeaseRecord& lease = grant.granted.lease;
  // It must not find its last attempt's BERTH_RESULT.
  if (std::ranges::count(settled_, grant.job, &Attempt::job) > 0) commit();
  StoredJob stored = store_.find(grant.job).value();
  Job& job = stored.job;
  ensure(job.state == JobState::queued, "a job that has changed is withdrawn");
  if (is_size_outdated(stored, grant) || has_card_become_suspect(lease)) return asker_.give_back(lease.token);
  job.state = JobState::running;
  ++job.attempts;
  job.started_ms = now_ms();
  job.granted_bytes = bytes_on_each(lease);
  job.peak_bytes.reset();
  job.devices = device_names(lease);
  job.size_from = grant.asked.from;
  const std::uint32_t slot = running_.take_slot();
  std::vector<std::string> arguments = store_.arguments_of(job);
  const std::string program = store_.submission(job.submission)->folder + ' ' + program_of(arguments);
  const auto keeper =
      running_.keepers().prepare({grant.job, job.attempts, job.index, std::move(arguments),
                                  *store_.submission(job.submission), grant.granted, grant.broker_pid, slot},
                                 grant.broker);
  if (!keeper) throw StoreFailure(keeper.error().message + "; queued jobs start when that is mended");
  const Attempt attempt{grant.job,
                        boot_,
                        *keeper,
                        lease.token,
                        grant.asked.size == Size(),
                        after(monotonic_now(), lease.terms.time_limit),
                        grant.granted.kill_grace,
                        slot};
  if (!can_mark_) asker_.vouch_for(lease.id, keeper->pid);
  running_.add(attempt, job.submission);
  store_.save(stored);
  store_.save_attempt(attempt);
  suspects_.note_start(job, program, lease.devices, monotonic_now());
  steer_clear_of_suspects();
}

void Runner::refuse(JobId id, const Error& error) {
  StoredJob stored = store_.find(id).value();
  Job& job = stored.job;
  if (error.code == ErrorCode::never_fits) {
    job.size = Size();
    job.size_from = "whole: its peak and a margin would not fit";
  } else {
    job.state = JobState::cancelled;
    job.ended_ms = now_ms();
    job.reason = to_string(error.code);
    job.detail = error.message;
  }
  save_change(stored);
}

void Runner::settle(const Evidence& evidence) {
  const JobId id = evidence.attempt.job;
  StoredJob stored = store_.find(id).value();
  if (evidence.was_seen_to_end()) learn(stored.job, evidence);
  // A keeper that never took its lease has left it with the runner.
  if (evidence.never_started()) asker_.hang_up_until(monotonic_now() + kPauseAfterFalseStart);
  pass_verdict(stored, evidence, store_.submission(stored.job.submission)->retries, now_ms());
  store_.erase_attempt(id);
  suspects_.note_end(id, what_it_says_of_the_card(evidence), monotonic_now());
  steer_clear_of_suspects();
  settled_.push_back(evidence.attempt);
  asker_.note_ended(stored.lane.shape);
  save_change(stored);
}

void Runner::save_change(const StoredJob& stored) {
  store_.save(stored);
  // Its lane may have changed with its size.
  if (stored.job.state == JobState::queued)
    return asker_.note_queued(store_.find(stored.job.ids.first).value());
  slurm_.note_ended(stored.job.ids.first);
  if (store_.settle_dependants(stored.job.ids, now_ms())) asker_.reload_lanes();
}

void Runner::check_purpose(Time now) {
  next_check_ = now + kCheckInterval;
  running_.keepers().dismiss_spares(now);
  suspects_.advance(now);
  steer_clear_of_suspects();
  if (!is_loaded_ || server_.has_clients() || asker_.has_work() || slurm_.has_work() || !running_.empty() ||
      store_.has_changes())
    last_busy_ = now;
  // With its socket gone, nobody could reach it again.
  if (now - last_busy_ >= kIdleLife || !exists(paths_.socket)) is_serving_ = false;
}

}  // namespace berth
