#include "queue/runner/running_jobs.hpp"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "job/sizing.hpp"
#include "os/clock.hpp"
#include "os/members.hpp"
#include "os/stream.hpp"
#include "protocol/codec.hpp"
#include "queue/runner/record_file.hpp"

namespace berth {
namespace {

// For a job with no keeper, or one whose keeper's end would give no sign.
constexpr Duration kLookInterval = std::chrono::milliseconds(500);

}  // namespace

RunningJobs::RunningJobs(EventLoop& loop, const QueuePaths& paths)
    : loop_(loop), paths_(paths), keepers_(loop, paths, [this](JobId job) {
        if (!followed_.contains(job)) return;
        followed_.at(job).is_done = true;
        look_at(job, kLongAgo);
      }) {}

void RunningJobs::add(const Attempt& attempt, JobId submission) {
  Followed& followed = followed_[attempt.job];
  followed.attempt = attempt;
  followed.submission = submission;
  followed.is_pooled = true;
}

void RunningJobs::adopt(const Attempt& attempt, JobId submission) {
  Followed& followed = followed_[attempt.job];
  followed.attempt = attempt;
  followed.submission = submission;
  slots_made_ = std::max(slots_made_, attempt.record_slot + 1);
  look_at(attempt.job, kLongAgo);
  if (attempt.boot != boot_) return;
  if (Fd pidfd = open_pidfd(attempt.keeper)) {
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

void RunningJobs::dispose_of(const Attempt& ended) {
  free_slots_.push_back(ended.record_slot);
  unlink(paths_.result_of(ended.job).c_str());
}

std::vector<Attempt> RunningJobs::among(const JobRanges& jobs) const {
  std::vector<Attempt> found;
  for (const JobRange& range : jobs) {
    for (auto entry = followed_.lower_bound(range.first); entry != followed_.upper_bound(range.last); ++entry)
      found.push_back(entry->second.attempt);
  }
  return found;
}

std::vector<Attempt> RunningJobs::of_submission(JobId submission) const {
  std::vector<Attempt> found;
  for (auto entry = followed_.lower_bound(submission);
       entry != followed_.end() && entry->second.submission == submission; ++entry) {
    found.push_back(entry->second.attempt);
  }
  return found;
}

void RunningJobs::cancel(JobId job) {
  Followed& followed = followed_.at(job);
  followed.attempt.is_cancelled = true;
  if (followed.is_done) return;
  if (followed.attempt.boot != boot_ || !send_signal(followed.attempt.keeper, SIGTERM))
    look_at(job, kLongAgo);
}

void RunningJobs::look_at(JobId job, Time when) { looks_[job] = when; }

// As a subreaper, the runner inherits the command of a keeper that is killed, and with it its exit status.
void RunningJobs::reap() {
  std::map<pid_t, int> others;
  int status = 0;
  for (pid_t pid = 0; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
    const auto job = keepers_.note_exit(pid);
    // The job may have been settled already, and even be running again under another keeper.
    if (job && followed_.contains(*job)) look_at(*job, kLongAgo);
    if (!job) others.emplace(pid, status);
  }
  if (others.empty()) return;
  for (auto& [job, when] : looks_) {
    const Attempt& attempt = followed_.at(job).attempt;
    if (attempt.boot != boot_ || living(attempt.keeper)) continue;
    when = kLongAgo;
    amend_record(attempt, [&](AttemptRecord& record) {
      const auto command = others.find(record.command.pid);
      if (record.phase != AttemptRecord::Phase::started || command == others.end()) return;
      record.phase = AttemptRecord::Phase::ended;
      record.ended_ms = wall_clock_ms(monotonic_now());
      record.outcome.wait_status = command->second;
    });
  }
}

std::optional<AttemptRecord> RunningJobs::record_of(const Attempt& attempt) const {
  return read_record(paths_.record_in(attempt.record_slot), attempt.token);
}

void RunningJobs::amend_record(const Attempt& attempt,
                               const std::function<void(AttemptRecord&)>& amend) const {
  auto record = record_of(attempt);
  if (!record) return;
  amend(*record);
  // If this fails the job is lost, which is the truth as far as it can be kept.
  [[maybe_unused]] const bool is_written = write_record(
      Fd(open(paths_.record_in(attempt.record_slot).c_str(), O_WRONLY | O_CLOEXEC)).get(), *record);
}

std::optional<Evidence> RunningJobs::next_ended(Time now) {
  for (auto next = looks_.begin(); next != looks_.end();) {
    const auto [job, when] = *next++;
    if (when > now) continue;
    looks_.erase(job);
    Followed& followed = followed_.at(job);
    if (tend(followed, now)) continue;
    Evidence evidence = gather(followed.attempt);
    followed_.erase(job);
    return evidence;
  }
  return std::nullopt;
}

bool RunningJobs::tend(Followed& followed, Time now) {
  const Attempt& attempt = followed.attempt;
  if (attempt.boot != boot_ || followed.is_done) return false;
  if (living(attempt.keeper)) {
    if (!followed.pidfd && !followed.is_pooled) look_at(attempt.job, now + kLookInterval);
    return true;
  }
  const auto record = record_of(attempt);
  if (record && record->phase == AttemptRecord::Phase::prepared) return false;
  const bool keeper_saw_it_out = record && record->phase == AttemptRecord::Phase::ended &&
                                 !record->outcome.lingering && !followed.is_orphan;
  if (keeper_saw_it_out) return false;

  followed.is_orphan = true;
  const std::array known{record ? record->command : ProcessId{}};
  const std::vector<ProcessId> members = Census().members(attempt.token, getuid(), known);
  if (members.empty()) {
    // Its command may have ended during the census, and not have been reaped yet.
    look_at(attempt.job, kLongAgo);
    reap();
    looks_.erase(attempt.job);
    return false;
  }
  look_at(attempt.job, now + kLookInterval);
  if (attempt.is_cancelled || now >= attempt.time_limit_ends) end_orphan(followed, members);
  return true;
}

void RunningJobs::end_orphan(Followed& followed, std::span<const ProcessId> members) {
  if (!followed.termination) {
    const auto cause =
        followed.attempt.is_cancelled ? Outcome::EndedBy::cancel : Outcome::EndedBy::time_limit;
    amend_record(followed.attempt, [&](AttemptRecord& record) { record.outcome.ended_by = cause; });
  }
  if (!followed.termination) followed.termination.emplace(followed.attempt.kill_grace, std::nullopt);
  // It can fail only under MPS.
  [[maybe_unused]] const Result<> swept = followed.termination->sweep(members);
}

Time RunningJobs::next_deadline() const {
  Time deadline = kNever;
  for (const auto& [job, when] : looks_) deadline = std::min(deadline, when);
  return deadline;
}

Evidence RunningJobs::gather(const Attempt& attempt) const {
  Evidence evidence{attempt, record_of(attempt), attempt.boot != boot_};
  if (!evidence.was_seen_to_end()) return evidence;
  const auto result = read_file(paths_.result_of(attempt.job));
  evidence.found_gpu_in_use = result && decode_job_result(*result) == ErrorCode::gpu_in_use;
  evidence.told_of_out_of_memory =
      !evidence.record->outcome.succeeded() &&
      tells_of_out_of_memory(
          read_tail(paths_.log_of(attempt.job), evidence.record->log_offset, kOutputTailBytes));
  return evidence;
}

}  // namespace berth
