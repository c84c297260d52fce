#include <unistd.h>

#include "base/text.hpp"
#include "os/clock.hpp"
#include "programs/berth/commands.hpp"
#include "programs/berth/job_choice.hpp"
#include "programs/berth/job_selection.hpp"
#include "programs/berth/job_views.hpp"
#include "ui/console.hpp"
#include "ui/status_view.hpp"
#include "ui/table.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

constexpr std::uint32_t kFailuresNamed = 10;

/// One live line on a terminal.
class ProgressBar {
 public:
  explicit ProgressBar(bool quiet) : is_shown_(!quiet && Display::of(STDERR_FILENO).is_terminal) {}

  [[nodiscard]] Time next_draw(Time now) const { return is_shown_ ? now + 1s : kNever; }

  void draw(const Tally& tally, Time now) {
    if (!is_shown_) return;
    const Display display = Display::of(STDERR_FILENO);
    const std::uint64_t done = tally.of(kFinished);
    const std::uint64_t total = std::max<std::uint64_t>(done + tally.of(kUnfinished), 1);
    done_at_first_ = std::min(done_at_first_, done);
    if (std::exchange(done_, done) != done) last_end_ = now;
    const size_t width = std::clamp<size_t>(display.columns / 4, 4, 30);
    const auto cells = [&](JobStates states) {
      return static_cast<size_t>(tally.of(states) * width / total);
    };
    const size_t finished = cells(kFinished);
    const size_t bad =
        std::min(finished, std::max<size_t>(cells(kUnsuccessful), tally.of(kUnsuccessful) > 0));
    const std::string words = formatted(" {}/{}  {}{}  {}", done, total, whole_seconds(now - began_),
                                        estimate(total - done, now), tally.describe());
    write_all(
        STDERR_FILENO,
        formatted("\r[{}{}{}]{}\x1b[K", painted(std::string(finished - bad, '#'), Color::green, display),
                  painted(std::string(bad, 'x'), Color::red, display), std::string(width - finished, '.'),
                  cut_to_width(words, less(display.columns, width + 3))));
  }

  void clear() const {
    if (is_shown_) write_all(STDERR_FILENO, "\r\x1b[K");
  }

 private:
  // By the pace of those that ended while it watched.
  [[nodiscard]] std::string estimate(std::uint64_t left, Time now) const {
    const std::uint64_t seen = less(done_, done_at_first_);
    if (seen < 3 || left == 0) return "";
    const double pace = std::chrono::duration<double>(last_end_ - began_).count() / static_cast<double>(seen);
    const double seconds = std::min(pace * static_cast<double>(left), 1e8);
    const Duration rest = std::chrono::seconds(static_cast<std::int64_t>(seconds)) - (now - last_end_);
    return rest < 1s ? "" : formatted(", about {} left", whole_seconds(rest));
  }

  bool is_shown_;
  Time began_ = monotonic_now();
  Time last_end_ = began_;
  /// It is the least count seen, since jobs that are retried become undone again.
  std::uint64_t done_at_first_ = UINT64_MAX;
  std::uint64_t done_ = 0;
};

// Empty at the deadline.
Result<std::optional<Tally>> follow(RunnerLink& runner, const JobRanges& jobs, Time deadline, bool quiet) {
  auto count = runner.ask<JobCount>(CountJobs{jobs, true});
  if (!count) return fail(std::move(count.error()));
  ProgressBar bar(quiet);
  std::string last_said;
  for (Time now = monotonic_now(); count->tally.of(kUnfinished) > 0 && now < deadline;
       now = monotonic_now()) {
    const bool only_held = count->tally.of(kUnfinished) == count->tally.of(any_of(JobState::held));
    const std::string& trouble = count->problem.empty() ? count->warning : count->problem;
    const std::string problem = only_held ? "what is left is held; `berth resume` lets it start" : trouble;
    if (!quiet && !problem.empty() && std::exchange(last_said, problem) != problem) {
      bar.clear();
      say(problem);
    }
    bar.draw(count->tally, now);
    auto next = runner.next_count(std::min(deadline, bar.next_draw(now)));
    if (!next) bar.clear();
    if (!next) return fail(std::move(next.error()));
    if (*next) count = std::move(**next);
  }
  bar.clear();
  return count->tally.of(kUnfinished) == 0 ? std::optional(count->tally) : std::nullopt;
}

void tell_of(const ListedJob& job) {
  const bool is_one = job.ids().count() == 1;
  say(formatted("{} {} ({}) {}: {}{}{}", is_one ? "job" : "jobs", format_jobs(job.ids()), full_name(job),
                to_string(job.state), job.latest.detail, job.latest.last_error.empty() ? "" : ": ",
                job.latest.last_error));
}

// Such a job has probably died of its cap behind a pipe, which hides its exit status.
void tell_of_refusals(RunnerLink& runner, const JobRanges& jobs) {
  const auto listed = runner.ask<JobList>(ListJobs{
      .jobs = jobs, .states = any_of(JobState::succeeded), .limit = kFailuresNamed, .only_refused = true});
  if (!listed) return;
  for (const ListedJob& job : listed->jobs) {
    if (job.latest.reason == Cause::refused) tell_of(job);
  }
}

// Such jobs count as a success, but their results may not be what their owner takes them for.
void tell_of_code_and_reruns(RunnerLink& runner, const JobRanges& jobs, bool quiet) {
  const auto count = runner.ask<JobCount>(CountJobs{.jobs = jobs, .wants_notes = true});
  if (!count) return;
  for (const JobGroup& group : quiet ? std::vector<JobGroup>() : count->reruns)
    say(formatted("{} {} ran again after {}", group.count == 1 ? "job" : "jobs", group.numbers(),
                  printable(group.trait)));
  for (const MixedCode& mixed : count->mixed_code) say("warning: " + mixed.describe());
}

Result<int> tell_of_failures(RunnerLink& runner, const JobRanges& jobs, const Tally& tally) {
  const auto failures = runner.ask<JobList>(ListJobs{jobs, kUnsuccessful, kFailuresNamed});
  if (!failures) return fail(failures.error());
  for (const ListedJob& job : failures->jobs) tell_of(job);
  if (tally.of(kFinished) > 1) say(tally.describe());
  const int status = failures->jobs.empty() ? 0 : failures->jobs[0].latest.exit_code.value_or(0);
  return status != 0 ? status : 1;
}

}  // namespace

Result<int> wait_command(Arguments arguments) {
  Options options(
      "wait [OPTIONS] ID...|--all",
      "Waits until submitted jobs have ended. If any did not succeed, it exits with the first such job's\n"
      "exit status, or with 1 if that has none.");
  options.operands({"JOB"});
  bool quiet = false;
  Duration timeout = kForever;
  JobSelection selection(options, "every job that `berth jobs` knows", false);
  options.option("timeout", "DURATION", "exit with 75 after this long; the jobs go on", timeout, parse_limit);
  options.flag("quiet", "show no progress, and do not say which jobs ran again", quiet);
  options.short_form('q');
  const auto words = options.parse(arguments, 0, kAnyNumber);
  auto jobs = words.and_then([&](const auto& given) { return selection.require(arguments, given); });
  if (!jobs) return fail(jobs.error());
  RunnerLink runner;
  if (selection.is_broad(*words) && !exists(runner.paths().store())) return 0;
  const Time deadline = after(monotonic_now(), timeout);
  auto tally = follow(runner, *jobs, deadline, quiet);
  // As with a whole queue, it also waits for the jobs that were submitted to the group meanwhile.
  while (tally && *tally && selection.is_broad(*words)) {
    auto present = selection.find_all();
    if (!present) return fail(std::move(present.error()));
    if (present->empty() || (!jobs->empty() && present->back().last <= jobs->back().last)) break;
    jobs = std::move(present);
    tally = follow(runner, *jobs, deadline, quiet);
  }
  if (!tally) return fail(tally.error());
  if (!*tally) {
    return fail(ErrorCode::timed_out, "the jobs have not ended after {}; they go on, so wait again",
                format_duration(timeout));
  }
  tell_of_code_and_reruns(runner, *jobs, quiet);
  tell_of_refusals(runner, *jobs);
  if ((*tally)->of(kUnsuccessful) > 0) return tell_of_failures(runner, *jobs, **tally);
  if (!quiet && (*tally)->of(kFinished) > 0 && Display::of(STDERR_FILENO).is_terminal)
    say((*tally)->describe());
  return 0;
}

}  // namespace berth
