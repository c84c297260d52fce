#include <unistd.h>

#include <algorithm>
#include <map>

#include "base/text.hpp"
#include "os/clock.hpp"
#include "programs/berth/commands.hpp"
#include "programs/berth/job_choice.hpp"
#include "programs/berth/job_views.hpp"
#include "programs/berth/slurm_options.hpp"

namespace berth {
namespace {

constexpr std::uint32_t kRowsPerPage = 1000;

constexpr std::uint32_t kWaitersLookedAt = 500;

/// What only the broker knows of this user's jobs: their peaks so far, and who is in their way just now.
class LiveFigures {
 public:
  void fetch() {
    auto link = BrokerLink::try_connect(client_paths()).value_or(std::nullopt);
    if (!link) return;
    auto reply = link->ask<StatusReply>(GetStatus{kWaitersLookedAt});
    if (!reply) return;
    for (LeaseStatus& lease : reply->status.leases) {
      if (is_in_own_queue(lease)) leases_[*lease.job] = std::move(lease);
    }
    for (WaiterStatus& waiter : reply->status.waiting) {
      if (is_in_own_queue(waiter)) waiters_[*waiter.job] = std::move(waiter);
    }
  }

  void add_to(Job& job) const {
    if (const auto lease = leases_.find(job.ids.first);
        lease != leases_.end() && job.state == JobState::running) {
      if (lease->second.devices.size() == 1) job.peak_bytes = lease->second.peak_bytes;
      job.peak_is_partial = lease->second.peak_is_partial;
      if (lease->second.state != LeaseState::lingering) return;
      job.reason = Cause::lingering;
      job.detail = "its command has exited, but left processes behind";
    }
    // The rest of a sweep waits for the same as its first.
    const auto waiter = waiters_.lower_bound(job.submission);
    const auto own = waiters_.find(job.ids.first);
    if (job.state != JobState::queued || waiter == waiters_.end() || waiter->first > job.ids.last) return;
    if (own == waiters_.end() && job.reason != waiter->second.reason) return;
    const WaiterStatus& found = (own != waiters_.end() ? own : waiter)->second;
    job.explain(found.reason, found.detail);
  }

 private:
  std::map<JobId, LeaseStatus> leases_;
  std::map<JobId, WaiterStatus> waiters_;
};

Result<JobStates> parse_states(std::string_view text) {
  JobStates states = 0;
  for (const std::string_view word : split(text, ',')) {
    JobStates named = 0;
    for (const JobState state : each_of(kAnyState))
      named |= to_string(state) == lowercase(trim(word)) ? any_of(state) : 0;
    if (named == 0) {
      return fail(ErrorCode::invalid,
                  "{} is not a state; use queued, held, running, succeeded, failed, cancelled or lost",
                  quote(word));
    }
    states |= named;
  }
  return states;
}

/// Reads rows from the runner, a page at a time.
class JobReader {
 public:
  JobReader(RunnerLink& runner, const Tally& tally) : runner_(runner) {
    if (tally.of(any_of(JobState::queued, JobState::running)) > 0) live_.fetch();
  }

  Result<std::vector<Job>> page(const ListJobs& wanted) {
    return runner_.ask<JobList>(wanted).map([&](JobList list) {
      for (Job& job : list.jobs) live_.add_to(job);
      return std::move(list.jobs);
    });
  }

  Result<> for_each(ListJobs wanted, const std::function<Result<>(Job&)>& visit) {
    for (wanted.limit = kRowsPerPage;;) {
      auto jobs = page(wanted);
      if (!jobs) return fail(std::move(jobs.error()));
      for (Job& job : *jobs) {
        std::erase_if(wanted.jobs, [&](JobRange range) { return range.last <= job.ids.last; });
        if (!wanted.jobs.empty()) wanted.jobs[0].first = std::max(wanted.jobs[0].first, job.ids.last + 1);
        if (auto visited = visit(job); !visited) return visited;
      }
      if (jobs->size() < kRowsPerPage) return {};
    }
  }

  /// `tally` becomes the count at the very moment of the rows.
  Result<std::vector<Job>> overview(Tally& tally) {
    auto list = runner_.ask<JobList>(ListJobs{.jobs = {JobRange()}, .limit = 0, .is_overview = true});
    if (!list) return fail(std::move(list.error()));
    for (Job& job : list->jobs) live_.add_to(job);
    tally = list->tally.value_or(tally);
    if (list->tally) return std::move(list->jobs);
    // The runner of the first release has to be asked for each part.
    std::vector<Job> rows;
    for (const ListJobs& part : parts_of_overview()) {
      const auto jobs = page(part);
      if (!jobs) return fail(jobs.error());
      rows.insert(rows.end(), jobs->begin(), jobs->end());
    }
    std::ranges::stable_sort(rows, {}, [](const Job& job) { return job.ids.first; });
    return rows;
  }

 private:
  RunnerLink& runner_;
  LiveFigures live_;
};

Result<> print_json(JobReader& reader, const ListJobs& wanted, std::int64_t now_ms) {
  std::string text = "[";
  bool is_first = true;
  const auto write = [&](std::string_view object) {
    text.append(std::exchange(is_first, false) ? "" : ",\n").append(object);
    if (text.size() < (60U << 10U)) return Result<>();
    return print(text).map([&] { text.clear(); });
  };
  return reader.for_each(wanted, [&](Job& job) { return write_json_objects(job, now_ms, write); })
      .and_then([&] { return print(text + "]\n"); });
}

Result<> print_table(JobReader& reader, const ListJobs& wanted, Tally tally, bool is_overview,
                     std::int64_t now_ms) {
  Result<std::vector<Job>> rows = is_overview ? reader.overview(tally) : std::vector<Job>();
  const auto keep = [&](Job& job) {
    rows->push_back(std::move(job));
    return Result<>();
  };
  if (auto read = is_overview ? Result<>() : reader.for_each(wanted, keep); !read) return read;
  if (!rows) return fail(std::move(rows.error()));
  std::uint64_t shown = 0;
  // Jobs may have moved on since they were counted.
  const bool shows_all = !is_overview && wanted.states == kAnyState;
  if (shows_all) tally = {};
  for (const Job& job : *rows) {
    shown += job.ids.count();
    if (shows_all) tally[job.state] += job.ids.count();
  }
  const std::uint64_t hidden = is_overview ? less(tally.of(kAnyState), shown) : 0;
  return print(formatted("{}{}{}\n",
                         rows->empty() ? "" : jobs_table(*rows, now_ms, Display::of(STDOUT_FILENO)) + "\n",
                         tally.describe(), hidden == 0 ? "" : formatted("; --all shows {} more", hidden)));
}

Result<> print_one(RunnerLink& runner, JobReader& reader, const ListJobs& wanted, std::int64_t now_ms) {
  const auto details = runner.ask<JobDetails>(DescribeJob{wanted.jobs[0].first});
  if (!details) return fail(details.error());
  return reader.for_each(wanted, [&](Job& job) { return print(job_in_full(job, *details, now_ms)); });
}

}  // namespace

Result<int> jobs_command(Arguments arguments) {
  Options options("jobs [OPTIONS] [ID...]",
                  "Lists your submitted jobs: those that run, the next to start and the last to have ended.\n"
                  "For one ID it shows all about that job.");
  options.operands({"JOB"});
  bool as_json = false;
  bool all = false;
  std::optional<JobStates> states;
  options.flag("all", "list every job", all);
  options.option("state", "LIST", "list those in these states, like failed,lost", states, parse_states);
  options.flag("json", "print every job, as a JSON array", as_json);
  const auto words = options.parse(arguments, 0, kAnyNumber);
  auto jobs = words.and_then([&](const auto& given) { return chosen_jobs(arguments, given, given.empty()); });
  if (!jobs) return fail(std::move(jobs.error()));

  RunnerLink runner;
  const bool has_no_queue = words->empty() && !exists(runner.paths().store());
  const auto seen = has_no_queue ? SlurmSeen() : catch_up_with_slurm(runner);
  if (!seen) return fail(seen.error());
  const auto count = has_no_queue ? JobCount() : runner.ask<JobCount>(CountJobs{*jobs});
  if (!count) return fail(count.error());
  if (!count->problem.empty()) say(count->problem);
  if (!count->warning.empty()) say(count->warning);
  if (seen->is_unanswered && seen->problem != count->problem) say(seen->problem);
  if (count->tally.of(kAnyState) == 0)
    return print(as_json ? "[]\n" : "No jobs. `berth submit -- COMMAND...` queues one.\n").map([] {
      return 0;
    });

  JobReader reader(runner, count->tally);
  const ListJobs wanted{std::move(*jobs), states.value_or(kAnyState)};
  const std::int64_t now_ms = wall_clock_ms(monotonic_now());
  const bool is_one = wanted.jobs.size() == 1 && wanted.jobs[0].count() == 1 && !states;
  if (as_json) return print_json(reader, wanted, now_ms).map([] { return 0; });
  if (is_one) return print_one(runner, reader, wanted, now_ms).map([] { return 0; });
  return print_table(reader, wanted, count->tally, words->empty() && !all && !states, now_ms).map([] {
    return 0;
  });
}

}  // namespace berth
