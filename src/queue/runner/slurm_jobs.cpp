#include "queue/runner/slurm_jobs.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <tuple>

#include "os/capture.hpp"
#include "os/clock.hpp"
#include "os/paths.hpp"
#include "os/spawn.hpp"
#include "slurm/fields.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;
using Stage = slurm::Record::Stage;

// Every look is a call to a controller that the whole site shares.
constexpr Duration kShortestSlurmPause = 250ms;
constexpr Duration kLongestWatchedPause = 5s;
constexpr Duration kLongestSlurmPause = 30s;
constexpr Duration kQuickAnswer = 2s;
// Less than a client waits for its runner.
constexpr Duration kPatientAnswer = 100s;
// It bounds each of its calls itself, so this is for a file system that hangs.
constexpr Duration kLongestLook = 10min;

JobState state_for(const slurm::MemberNews& news) {
  switch (news.record.stage) {
    case Stage::waiting:
    case Stage::requeued: return news.is_held ? JobState::held : JobState::blocked;
    case Stage::running:
    case Stage::interrupted: return JobState::running;
    case Stage::succeeded: return JobState::succeeded;
    case Stage::failed: return JobState::failed;
    case Stage::cancelled: return JobState::cancelled;
    case Stage::lost: break;
  }
  return JobState::lost;
}

Job with_news(Job job, const slurm::MemberNews& news) {
  const slurm::Record& record = news.record;
  job.state = state_for(news);
  job.attempts = std::max(job.attempts, record.attempts);
  job.reruns = record.reruns;
  job.slurm_job = news.slurm_job;
  Attempt& attempt = job.latest = record.latest;
  // An earlier release stored zero for a time that had not come.
  if (is_in(job.state, kUnstarted) || attempt.started_ms.value_or(0) == 0) {
    attempt.started_ms.reset();
    attempt.granted_bytes.reset();
    attempt.code.clear();
  }
  if (!record.is_final()) {
    attempt.ended_ms.reset();
    attempt.exit_code.reset();
  }
  if (job.state != JobState::failed) attempt.last_error.clear();
  if (job.auto_size && record.asked.origin != SizeOrigin()) {
    job.size = record.asked.size;
    job.size_from = record.asked.origin;
  }
  return job;
}

auto changeable_parts(const Job& job) {
  return std::tie(job.state, job.attempts, job.latest, job.slurm_job, job.size, job.size_from);
}

}  // namespace

// Not at once: the client that caused this is about to ask for a look, and one will do for both.
void SlurmJobs::hurry() {
  hurried_to_ = std::min(hurried_to_, monotonic_now() + kShortestSlurmPause);
  pause_ = {};
}

void SlurmJobs::note_ended(JobRange ended) {
  for (const JobRange jobs : awaited_) {
    if (jobs.first <= ended.last && ended.first <= jobs.last && !store_.jobs.first_in(jobs, kUnfinished))
      hurry();
  }
}

void SlurmJobs::ask(Client client, const AskSlurm& request, Time now) {
  if (!store_.slurm.has_unfinished()) return answer_(client, {});
  // A controller that is known to be down is not worth a pause in every `berth jobs`.
  const Duration patience = request.is_patient ? kPatientAnswer : last_.is_unanswered ? 0s : kQuickAnswer;
  questions_.push_back({client, looks_started_ + 1, now + patience});
  hurried_to_ = kLongAgo;
}

void SlurmJobs::answer_all(const std::string& problem) {
  for (const Question& question : std::exchange(questions_, {})) answer_(question.client, {problem, true});
}

Time SlurmJobs::next_deadline() const {
  Time due = hurried_to_;
  if (child_) {
    due = pipe_ ? child_deadline_ : kLongAgo;
  } else if (has_jobs_) {
    due = std::min(due, last_end_ + std::clamp(pause_, kShortestSlurmPause,
                                               is_watched_ ? kLongestWatchedPause : kLongestSlurmPause));
  }
  for (const Question& question : questions_)
    due = std::min(due, question.look <= looks_ended_ ? kLongAgo : question.deadline);
  return due;
}

void SlurmJobs::add_dependency(slurm::Brief& brief, JobId submission, const Dependency& after,
                               const std::map<JobId, slurm::Brief>& all) {
  if (const auto why = store_.dependencies.why_unmet(after)) {
    abandoned_.emplace(submission, *why);
    for (slurm::Followed& followed : brief.members) followed.order = slurm::Followed::Order::cancel;
    return;
  }
  std::uint64_t in_slurm = 0;
  for (auto other = all.begin(); other != all.end() && other->first <= after.jobs.last; ++other) {
    slurm::Dependency dependency{other->second.folder, {}, !after.on_any_end};
    for (const slurm::Followed& followed : other->second.members) {
      if (after.jobs.first <= followed.member.job && followed.member.job <= after.jobs.last)
        dependency.members.push_back(followed.member);
    }
    in_slurm += dependency.members.size();
    if (!dependency.members.empty()) brief.after.push_back(std::move(dependency));
  }
  if (store_.jobs.tally({after.jobs}, kUnfinished).of(kUnfinished) == in_slurm) return;
  brief.awaits_other_jobs = true;
  awaited_.push_back(after.jobs);
}

std::vector<slurm::Brief> SlurmJobs::make_briefs() {
  awaited_.clear();
  abandoned_.clear();
  const std::map<JobId, slurm::Brief> all = store_.slurm.briefs();
  std::vector<slurm::Brief> briefs;
  for (const auto& [submission, plain] : all) {
    slurm::Brief& brief = briefs.emplace_back(plain);
    for (const Dependency& after : store_.dependencies.of(submission))
      add_dependency(brief, submission, after, all);
  }
  return briefs;
}

void SlurmJobs::start_look(Time now) {
  const slurm::Briefs briefs{make_briefs(), BERTH_VERSION};
  hurried_to_ = kNever;
  has_jobs_ = !briefs.briefs.empty();
  ++looks_started_;
  if (!has_jobs_) return end_look({}, now);
  auto pipe = make_pipe();
  if (!pipe) return end_look({pipe.error().message, true}, now);
  const Fd input = input_from(pack(briefs));
  const std::string program = sibling_program("berth-slurm");
  const auto pid = spawn({.program = program,
                          .arguments = {program, "slurm", "follow"},
                          .environment = Environment::inherited(),
                          .ends_with_parent = true,
                          .input = input.get(),
                          .output = pipe->writer.get()});
  if (!pid) {
    return end_look(
        {formatted("cannot run {}: {}; install it beside berth", program, errno_text(pid.error())), true},
        now);
  }
  child_ = read_process(*pid).value_or(Process{}).id;
  child_deadline_ = now + kLongestLook;
  pipe_.emplace(loop_, std::move(pipe->reader), [this] { read_output(); });
}

void SlurmJobs::read_output() {
  std::array<char, 16U << 10U> chunk{};
  const ssize_t count = read(pipe_->descriptor(), chunk.data(), chunk.size());
  if (count > 0) output_.append(chunk.data(), static_cast<size_t>(count));
  if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR)) pipe_.reset();
}

void SlurmJobs::end_look(SlurmSeen seen, Time now) {
  last_ = std::move(seen);
  looks_ended_ = looks_started_;
  last_end_ = now;
  pause_ = std::clamp(pause_ * 5 / 4, kShortestSlurmPause, kLongestSlurmPause);
}

bool SlurmJobs::apply(const slurm::MemberNews& news) {
  if (!store_.slurm.is_current(news.member)) return false;
  StoredJob stored = store_.jobs.get(news.member.job);
  const Job before = std::exchange(stored.job, with_news(stored.job, news));
  Job& job = stored.job;
  const bool is_abandoned = abandoned_.contains(job.submission) && !job.latest.started_ms;
  if (is_abandoned && is_in(job.state, kUnsuccessful)) {
    job.state = JobState::failed;
    job.latest.explain(Cause::dependency, abandoned_.at(job.submission));
  }
  if (changeable_parts(job) == changeable_parts(before) && news.done == slurm::Followed::Order::none)
    return false;
  store_.save(stored);
  store_.slurm.save_news(news);
  if (job.latest.started_ms && is_in(job.state, kFinished)) store_.attempts.keep_end_of(job);
  return job.state != before.state;
}

void SlurmJobs::take_news(Time now) {
  if (!child_ || (pipe_ && now < child_deadline_)) return;
  if (pipe_) send_signal(*child_, SIGKILL);
  child_.reset();
  pipe_.reset();
  auto news = unpack<slurm::News>(std::exchange(output_, {}));
  if (!news) return end_look({"berth-slurm ended without an answer; see the runner's log", true}, now);
  const Duration pause_before = pause_;
  end_look({std::move(news->problem), news->is_unanswered}, now);
  for (const slurm::MemberNews& member : news->members) {
    // One change is often followed by another; but a busy sweep must not keep the pause at its shortest.
    if (apply(member)) pause_ = std::clamp<Duration>(pause_before, kShortestSlurmPause, 2s);
  }
}

void SlurmJobs::advance(Time now, bool is_watched) {
  is_watched_ = is_watched;
  const auto settle = [&] {
    std::erase_if(questions_, [&](const Question& question) {
      const bool is_answered = question.look <= looks_ended_;
      if (!is_answered && now < question.deadline) return false;
      answer_(question.client, is_answered || last_.is_unanswered
                                   ? last_
                                   : SlurmSeen{"Slurm's controller is slow to answer", true});
      return true;
    });
  };
  settle();
  if (child_ || now < next_deadline()) return;
  start_look(now);
  settle();
}

}  // namespace berth
