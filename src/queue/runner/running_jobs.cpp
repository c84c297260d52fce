#include "queue/runner/running_jobs.hpp"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "keeper/cap_folder.hpp"
#include "os/clock.hpp"
#include "os/log.hpp"
#include "os/members.hpp"
#include "queue/runner/record_file.hpp"

namespace berth {
namespace {

// For a job with no keeper, or one whose keeper's end would give no sign.
constexpr Duration kLookInterval = std::chrono::milliseconds(500);

constexpr int kLeftForOtherUses = 48;

// Looks fall on one beat, so that many jobs share a census.
Time next_look_after(Time time) {
  return Time((time.time_since_epoch() / kLookInterval + 1) * kLookInterval);
}

}  // namespace

RunningJobs::RunningJobs(EventLoop& loop, const QueuePaths& paths)
    : loop_(loop), paths_(paths), keepers_(loop, paths, [this](JobId job) {
        if (!followed_.contains(job)) return;
        followed_.at(job).is_done = true;
        look_at(job, kLongAgo);
      }) {}

void RunningJobs::add(const OpenAttempt& attempt, JobId submission,
                      std::optional<std::string> mps_pipe_directory) {
  Followed& followed = followed_[attempt.job];
  followed.attempt = attempt;
  followed.submission = submission;
  followed.mps_pipe_directory = std::move(mps_pipe_directory);
  followed.is_pooled = true;
}

void RunningJobs::adopt(const OpenAttempt& attempt, JobId submission,
                        std::optional<std::string> mps_pipe_directory) {
  add(attempt, submission, std::move(mps_pipe_directory));
  Followed& followed = followed_.at(attempt.job);
  followed.is_pooled = false;
  slots_made_ = std::max(slots_made_, attempt.record_slot + 1);
  look_at(attempt.job, kLongAgo);
  if (attempt.boot != boot_) return;
  if (Fd pidfd = open_pidfd(attempt.keeper);
      pidfd && !is_among_last_descriptors(pidfd.get(), kLeftForOtherUses)) {
    followed.pidfd.emplace(loop_, std::move(pidfd), [this, job = attempt.job] {
      followed_.at(job).pidfd.reset();
      look_at(job, kLongAgo);
    });
  }
  // The last runner may have died before it could pass the cancel on.
  if (attempt.is_cancelled) cancel(attempt.job);
}

void RunningJobs::forget_all() {
  keepers_.dismiss_all();
  followed_.clear();
  looks_.clear();
  free_slots_.clear();
  slots_made_ = 0;
}

std::uint32_t RunningJobs::take_slot() {
  if (free_slots_.empty()) return slots_made_++;
  const std::uint32_t slot = free_slots_.back();
  free_slots_.pop_back();
  return slot;
}

void RunningJobs::dispose_of(const OpenAttempt& ended) {
  free_slots_.push_back(ended.record_slot);
  unlink(paths_.result_of(ended.job).c_str());
}

std::vector<OpenAttempt> RunningJobs::among(const JobRanges& jobs) const {
  std::vector<OpenAttempt> found;
  for (const JobRange& range : jobs) {
    for (auto entry = followed_.lower_bound(range.first); entry != followed_.upper_bound(range.last); ++entry)
      found.push_back(entry->second.attempt);
  }
  return found;
}

size_t RunningJobs::count_of_submission(JobId submission) const {
  size_t count = 0;
  for (auto entry = followed_.lower_bound(submission);
       entry != followed_.end() && entry->second.submission == submission; ++entry)
    ++count;
  return count;
}

size_t RunningJobs::count_without_lease() const {
  return static_cast<size_t>(std::ranges::count_if(followed_, [](const auto& entry) {
    return entry.second.attempt.token == for_no_broker(entry.second.attempt.token);
  }));
}

void RunningJobs::cancel(JobId job) {
  Followed& followed = followed_.at(job);
  followed.attempt.is_cancelled = true;
  if (followed.is_done) return;
  if (followed.attempt.boot == boot_) send_signal(followed.attempt.keeper, SIGTERM);
  look_at(job, kLongAgo);
}

void RunningJobs::look_at(JobId job, Time when) { looks_[job] = when; }

// As a subreaper, the runner inherits the command of a keeper that is killed, and with it its exit status.
void RunningJobs::reap() {
  constexpr size_t kMaxStrayExits = 10'000;
  bool has_strays = false;
  int status = 0;
  for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED)) > 0;) {
    // A keeper that stayed stopped would hold its card after its job had ended.
    if (WIFSTOPPED(status) && keepers_.has(pid)) kill(pid, SIGCONT);
    if (WIFSTOPPED(status)) continue;
    const auto job = keepers_.note_exit(pid);
    // The job may have been settled already, and even be running again under another keeper.
    if (job && followed_.contains(*job)) look_at(*job, kLongAgo);
    if (job) continue;
    has_strays = true;
    if (on_stray_exit) on_stray_exit(pid, status);
    if (stray_exits_.size() >= kMaxStrayExits) stray_exits_.erase(stray_exits_.begin());
    stray_exits_[pid] = {status, monotonic_now()};
  }
  for (auto& [job, followed] : followed_) {
    if (!has_strays || !followed.is_orphan || !stray_exits_.contains(followed.command)) continue;
    look_at(job, kLongAgo);
  }
}

void RunningJobs::add_stray_exit(const OpenAttempt& attempt, AttemptRecord& record) const {
  const auto stray = stray_exits_.find(record.command.pid);
  // An earlier one was another process with that pid.
  if (!record.has_exit() && stray != stray_exits_.end() && stray->second.second >= attempt.started)
    record.note_exit(stray->second.first);
}

std::optional<AttemptRecord> RunningJobs::record_of(const OpenAttempt& attempt) const {
  return read_record(paths_.record_in(attempt.record_slot), attempt.token);
}

void RunningJobs::amend_record(const OpenAttempt& attempt,
                               const std::function<void(AttemptRecord&)>& amend) const {
  auto record = record_of(attempt);
  if (!record) return;
  amend(*record);
  // If this fails the job is lost, which is the truth as far as it can be kept.
  [[maybe_unused]] const bool is_written = write_record(
      Fd(open(paths_.record_in(attempt.record_slot).c_str(), O_WRONLY | O_CLOEXEC)).get(), *record);
}

// The other jobs go on meanwhile.
void RunningJobs::look_again_after(JobId job, const CannotLook& failure, Time now) {
  if (!std::exchange(followed_.at(job).is_reported, true))
    log_line(formatted("job {} counts as running for now: {}", job, failure.what()));
  look_at(job, next_look_after(now));
}

std::vector<Evidence> RunningJobs::take_ended(Time now) {
  std::vector<JobId> due;
  for (const auto& [job, when] : looks_) {
    if (when <= now) due.push_back(job);
  }
  std::vector<JobId> over;
  std::vector<JobId> orphans;
  for (const JobId job : due) {
    looks_.erase(job);
    try {
      const Keeping keeping = look_at_keeper(followed_.at(job), now);
      if (keeping == Keeping::is_over) over.push_back(job);
      if (keeping == Keeping::left_processes) orphans.push_back(job);
    } catch (const CannotLook& failure) {
      look_again_after(job, failure, now);
    }
  }
  if (!orphans.empty()) {
    // One census serves them all. It begins after their keepers were seen to be gone, so it misses no
    // process.
    const Census census;
    for (const JobId job : orphans) {
      if (!tend_orphan(followed_.at(job), census, now)) over.push_back(job);
    }
    // A command may have ended during the census, and not have been reaped yet.
    reap();
  }
  std::vector<Evidence> ended;
  for (const JobId job : over) {
    try {
      ended.push_back(gather(followed_.at(job).attempt, true));
    } catch (const CannotLook& failure) {
      look_again_after(job, failure, now);
      continue;
    }
    followed_.erase(job);
    looks_.erase(job);
  }
  if (listener_ && std::ranges::none_of(followed_, [](const auto& entry) { return entry.second.is_orphan; }))
    listener_.reset();
  return ended;
}

RunningJobs::Keeping RunningJobs::look_at_keeper(Followed& followed, Time now) {
  const OpenAttempt& attempt = followed.attempt;
  if (attempt.boot != boot_ || followed.is_done) return Keeping::is_over;
  if (followed.is_orphan) return Keeping::left_processes;
  if (const auto keeper = living(attempt.keeper)) {
    if (keeper->stopped) send_signal(attempt.keeper, SIGCONT);
    // Only its parent hears when a keeper is stopped.
    if (!followed.is_pooled) look_at(attempt.job, next_look_after(now));
    return Keeping::goes_on;
  }
  const auto record = record_of(attempt);

  if (record && record->phase == AttemptRecord::Phase::ended && !record->outcome.lingering)
    return Keeping::is_over;
  followed.is_orphan = true;
  if (record) followed.members = {record->command};
  if (record) followed.command = record->command.pid;
  if (record && record->new_time_limit)
    followed.attempt.time_limit_ends = after(attempt.started, *record->new_time_limit);
  return Keeping::left_processes;
}

bool RunningJobs::tend_orphan(Followed& followed, const Census& census, Time now) {
  const OpenAttempt& attempt = followed.attempt;
  followed.members = census.members(attempt.token, getuid(), followed.members);
  look_at(attempt.job, next_look_after(now));
  if (followed.members.empty()) return false;
  // What it left behind may outlive this runner.
  if (stray_exits_.contains(followed.command))
    amend_record(attempt, [&](AttemptRecord& record) { add_stray_exit(attempt, record); });
  if (!followed.control) {
    const auto on_ending = [this, &attempt](Cause cause, const std::string& /*why*/) {
      amend_record(attempt, [&](AttemptRecord& record) {
        // A command that had finished must not be run again.
        if (!is_preemption(cause) || !record.has_exit()) record.outcome.ended_by = cause;
      });
    };
    followed.control.emplace(
        JobControl::Rules{attempt.time_limit_ends, attempt.kill_grace, followed.mps_pipe_directory},
        JobControl::Hooks{[&followed] { return followed.members; }, log_line, on_ending});
  }
  if (attempt.is_cancelled) followed.control->end(Cause::cancelled);
  if (!listener_) listener_.emplace(client_paths());
  if (const auto order = listener_->order_for(attempt.token, now)) followed.control->obey(*order);
  followed.control->advance(now);
  return true;
}

Time RunningJobs::next_deadline() const {
  Time deadline = kNever;
  for (const auto& [job, when] : looks_) deadline = std::min(deadline, when);
  return deadline;
}

Evidence RunningJobs::gather(const OpenAttempt& attempt, bool is_over) const {
  Evidence evidence{attempt, std::nullopt, attempt.boot != boot_};
  try {
    evidence.record = record_of(attempt);
  } catch (const CannotLook&) {
    if (is_over) throw;
  }
  if (auto& record = evidence.record; is_over && record && record->phase == AttemptRecord::Phase::started) {
    if (!evidence.is_from_earlier_boot) add_stray_exit(attempt, *record);
    if (record->has_exit()) record->phase = AttemptRecord::Phase::ended;
  }
  if (!evidence.was_seen_to_end()) return evidence;
  evidence.record->outcome.read_result(paths_.result_of(attempt.job));
  // A cap's folder outlasts its job only if the keeper was killed before it could report.
  if (!evidence.record->outcome.succeeded())
    read_abandoned_cap(attempt.token, evidence.record->ended_at, evidence.record->outcome);
  evidence.record->outcome.read_log(log_of(attempt), evidence.record->log_offset);
  return evidence;
}

}  // namespace berth
