// What the runner does for each request of a client.
#include <unistd.h>

#include "base/text.hpp"
#include "os/clock.hpp"
#include "os/logout.hpp"
#include "os/users.hpp"
#include "queue/runner/runner.hpp"
#include "queue/runner/sizer.hpp"
#include "slurm/folder.hpp"

namespace berth {
namespace {

constexpr std::uint64_t kMaxStoredJobs = 10'000'000;
constexpr std::uint32_t kMaxRowsPerList = 2000;
constexpr Duration kProgressInterval = std::chrono::milliseconds(200);

Result<> check_submission(const Submit& submit) {
  const Submission& given = submit.submission;
  const std::uint64_t count = given.job_count();
  const auto lines = static_cast<std::uint64_t>(std::ranges::count(submit.lines, '\n'));
  if (count == 0 || count > kMaxJobsPerSubmission || lines != (given.command.arguments.empty() ? count : 0))
    return fail(ErrorCode::invalid, "the submission has {} jobs and {} lines; use `berth submit`", count,
                lines);
  return {};
}

Failure no_such_job(JobRange jobs) {
  return fail(ErrorCode::not_found,
              "there is no job {}; it may have been cleaned, and `berth jobs` lists the others",
              format_jobs(jobs));
}

}  // namespace

void Runner::answer(const RunnerServer::Incoming& incoming) {
  const auto handle_any = [&]<typename Request>(const Request& request) {
    if constexpr (std::is_same_v<Request, AskSlurm>) {
      slurm_.ask(incoming.client, request, monotonic_now());
      if (!problem_.empty()) slurm_.answer_all(problem_);
    } else {
      auto reply = handle(incoming.client, request);
      server_.send(incoming.client,
                   reply ? RunnerReply(std::move(*reply)) : RunnerReply(std::move(reply.error())));
    }
  };
  try {
    // Nobody is told what is not on the disk.
    commit();
  } catch (const StoreFailure& failure) {
    recover_from(failure.what(), monotonic_now());
  }
  try {
    std::visit(handle_any, incoming.request);
  } catch (const StoreFailure& failure) {
    recover_from(failure.what(), monotonic_now());
    server_.send(incoming.client, Error{ErrorCode::system, problem_});
  }
}

Result<Submitted> Runner::handle(ClientId /*client*/, const Submit& submit) {
  if (const auto jobs = store_.find_submitted(submit.token)) return Submitted{*jobs};
  if (auto checked = check_submission(submit); !checked) return fail(std::move(checked.error()));
  for (const Dependency& after : submit.submission.after) {
    if (store_.tally({after.jobs}).of(kUnfinished | kFinished) == after.jobs.count()) continue;
    return fail(ErrorCode::not_found,
                "there is no job {} to depend on, so nothing was queued; it may have been cleaned, and "
                "`berth jobs` lists the others",
                store_.first_missing(after.jobs));
  }
  if (!store_.has_room_for(submit.submission.job_count(), kMaxStoredJobs)) {
    return fail(ErrorCode::queue_full,
                "the queue would hold over 10,000,000 jobs; run `berth clean`, or wait");
  }
  const std::int64_t now_ms = wall_clock_ms(monotonic_now());
  Submitted submitted{store_.add(submit, now_ms)};
  if (!submit.submission.after.empty()) store_.settle_blocked(submitted.jobs, now_ms);
  const StoredJob first = store_.find(submitted.jobs.first).value();
  commit();
  if (first.job.in_slurm) {
    slurm_.hurry();
    return submitted;
  }
  if (first.job.state == JobState::queued) asker_.note_queued(first);
  if (JobStore::may_span_lanes(submit)) asker_.reload_lanes();
  asker_.allow_broker_start();
  suspects_.note_submission();
  if (first.job.state == JobState::failed)
    submitted.warnings.push_back(formatted("it will not run: {}", first.job.detail));
  if (!std::exchange(has_warned_, true)) {
    const auto user = find_user(getuid());
    if (auto warning = logout_warning(user ? user->name : ""))
      submitted.warnings.push_back(std::move(*warning));
  }
  return submitted;
}

Result<> Runner::check_exist(const JobRanges& jobs) {
  JobId last = 0;
  for (const JobRange& range : jobs) {
    if (range.first <= std::exchange(last, range.last) || range.last < range.first || last > kHighestJobId)
      return fail(ErrorCode::invalid, "the jobs {} are out of order; use `berth`", format_jobs(range));
    if (range != JobRange() && !store_.first_in(range, kUnfinished | kFinished)) return no_such_job(range);
  }
  return {};
}

std::string Runner::log_of(const Job& job) {
  if (!job.in_slurm) return paths_.log_of(job.ids.first);
  const slurm::Folder folder(store_.submission(job.submission)->slurm_folder);
  return folder.log(static_cast<std::uint32_t>(job.index.value_or(0)));
}

std::string Runner::current_problem() const {
  if (!problem_.empty()) return problem_;
  return asker_.problem().empty() ? slurm_.problem() : asker_.problem();
}

void Runner::explain(Job& job) {
  if (job.in_slurm && (job.state != JobState::blocked || job.reason != "dependency")) return;
  const bool is_unstarted = (any_of(job.state) & kUnstarted) != 0;
  if (is_unstarted && job.auto_size) {
    ChosenSize chosen = choose_size(job, peaks_.find(store_.submission(job.submission)->command_key));
    job.size = chosen.size;
    job.size_from = std::move(chosen.from);
  }
  if (!is_unstarted && job.state != JobState::running) return;
  const std::string last_failure = job.attempts > 0 ? std::move(job.detail) : "";
  job.reason.clear();
  job.detail.clear();
  if (job.state == JobState::queued) asker_.explain(job, store_.find(job.ids.first).value().lane);
  if (job.state == JobState::queued && !problem_.empty()) {
    job.reason = "store";
    job.detail = "the runner cannot write";
  }
  if (job.state == JobState::blocked) {
    std::vector<std::string> awaited;
    for (const Dependency& after : store_.dependencies_of(job.submission)) {
      if (store_.first_in(after.jobs, kUnfinished)) awaited.push_back(format_jobs(after.jobs));
    }
    job.reason = "dependency";
    job.detail = printable("after " + join(awaited, ", "), 200);
  }
  if (!last_failure.empty())
    job.detail += formatted("{}(last time: {})", job.detail.empty() ? "" : " ", last_failure);
}

Result<JobList> Runner::handle(ClientId /*client*/, const ListJobs& list) {
  ListJobs bounded = list;
  bounded.limit = std::min(list.limit, kMaxRowsPerList);
  JobList reply{store_.list(bounded)};
  for (Job& job : reply.jobs) explain(job);
  return reply;
}

JobCount Runner::count_for(const Follower& follower) {
  JobCount count{store_.tally(follower.jobs), current_problem(), suspects_.describe()};
  for (size_t state = 0; state < kJobStateCount; ++state)
    count.tally.counts[state] += follower.cleaned.counts[state];
  return count;
}

Result<JobCount> Runner::handle(ClientId client, const CountJobs& count) {
  return check_exist(count.jobs).map([&] {
    JobCount reply = count_for({count.jobs});
    if (count.follow && slurm_.has_work()) slurm_.hurry();
    if (count.follow) followers_[client] = {count.jobs, reply, monotonic_now()};
    return reply;
  });
}

// Counting a large sweep takes milliseconds, so its progress is told now and then; its end, at once.
void Runner::tell_followers(Time now) {
  std::erase_if(followers_, [&](const auto& entry) { return !server_.is_connected(entry.first); });
  followers_due_ = kNever;
  if (store_.has_changes()) return;
  const std::string problem = followers_.empty() ? "" : current_problem();
  for (auto& [client, follower] : followers_) {
    if (!follower.has_news && follower.told.problem == problem) continue;
    const bool is_over = std::ranges::none_of(
        follower.jobs, [&](JobRange jobs) { return store_.first_in(jobs, kUnfinished).has_value(); });
    if (server_.is_behind(client) || (!is_over && now < follower.told_at + kProgressInterval)) {
      followers_due_ = std::min(followers_due_,
                                std::max(follower.told_at + kProgressInterval, now + kProgressInterval / 4));
      continue;
    }
    JobCount count = count_for(follower);
    if (count.tally != follower.told.tally || count.problem != follower.told.problem ||
        count.warning != follower.told.warning)
      server_.send(client, count);
    follower.told = std::move(count);
    follower.told_at = now;
    follower.has_news = false;
  }
}

Result<JobDetails> Runner::handle(ClientId /*client*/, const DescribeJob& describe) {
  const auto stored = store_.find(describe.id);
  if (!stored) return no_such_job({describe.id, describe.id});
  const auto submission = store_.submission(stored->job.submission);
  return JobDetails{submission->folder, store_.arguments_of(stored->job), log_of(stored->job),
                    submission->request};
}

Result<Agreed> Runner::handle(ClientId /*client*/, const StopRunner& /*stop*/) {
  is_serving_ = false;
  return Agreed{};
}

}  // namespace berth
