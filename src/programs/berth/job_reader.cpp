#include "programs/berth/job_reader.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "client/broker_link.hpp"
#include "programs/berth/job_choice.hpp"

namespace berth {
namespace {

constexpr std::uint32_t kRowsPerPage = 1000;
constexpr std::uint32_t kWaitersLookedAt = 500;

std::optional<std::int64_t> known_ms(Duration duration) {
  return duration == kForever ? std::nullopt : std::optional(duration / std::chrono::milliseconds(1));
}

}  // namespace

JobReader::JobReader(RunnerLink& runner, const JobCount& count) : runner_(runner) {
  if (count.tally.of(any_of(JobState::queued, JobState::running)) == 0) return;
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

void JobReader::add_live_figures(ListedJob& job) const {
  if (const auto found = leases_.find(job.id); found != leases_.end() && job.state == JobState::running) {
    const LeaseStatus& lease = found->second;
    if (lease.devices.size() == 1) job.latest.peak_bytes = lease.peak_bytes;
    if (lease.max_bytes) job.latest.granted_bytes = lease.bytes;
    job.latest.peak_is_partial = lease.peak_is_partial;
    if (!job.estimate && known_ms(lease.ends_in)) job.estimate = {0, 0, known_ms(lease.ends_in)};
    if (lease.is_idle) job.latest.explain(Cause::idle, "it is IDLE: it holds no memory, or has no load");
    if (lease.state == LeaseState::lingering)
      job.latest.explain(Cause::lingering, "its command has exited, but left processes behind");
  }
  // The rest of a sweep waits for the same as its first.
  const auto waiter = waiters_.lower_bound(job.submission);
  const auto own = waiters_.find(job.id);
  if (job.state != JobState::queued || waiter == waiters_.end() || waiter->first > job.last_id) return;
  if (own == waiters_.end() && job.latest.reason != waiter->second.reason) return;
  const WaiterStatus& found = (own != waiters_.end() ? own : waiter)->second;
  job.latest.explain(found.reason, found.detail);
  const auto start_ms = known_ms(found.starts_in);
  if (job.estimate || own == waiters_.end() || !start_ms) return;
  const auto last = waiters_.find(job.last_id);
  const auto last_start_ms = last == waiters_.end() ? std::nullopt : known_ms(last->second.starts_in);
  const auto end_ms = known_ms(found.ends_in);
  if (last_start_ms)
    job.estimate = {*start_ms, *last_start_ms, end_ms ? std::optional(*end_ms - *start_ms) : std::nullopt};
}

Result<JobList> JobReader::page(const ListJobs& wanted) {
  return runner_.ask<JobList>(wanted).map([&](JobList list) {
    for (ListedJob& job : list.jobs) {
      add_live_figures(job);
      // For a job that has started, its log says whether the script had changed by then.
      if (!is_in(job.state, kUnstarted)) continue;
      const auto [script, is_new] = scripts_.try_emplace({job.script.path, job.script.hash});
      if (is_new) script->second = job.script.has_changed();
      job.latest.script_changed = script->second;
    }
    return list;
  });
}

Result<> JobReader::for_each_row(const ListJobs& wanted, const Visit& visit) {
  JobRanges ranges = wanted.jobs;
  for (auto next = ranges.begin(); next != ranges.end();) {
    // A selection can have very many ranges, and a page needs no more of them than it has rows.
    const auto last = next + std::min<std::ptrdiff_t>(ranges.end() - next, kRowsPerPage);
    auto list = page({{next, last}, wanted.states, kRowsPerPage});
    if (!list) return fail(std::move(list.error()));
    const JobId read_to = list->jobs.size() < kRowsPerPage ? last[-1].last : list->jobs.back().last_id;
    for (ListedJob& job : list->jobs) {
      if (auto visited = visit(job); !visited) return visited;
    }
    while (next != ranges.end() && next->last <= read_to) ++next;
    if (next != ranges.end()) next->first = std::max(next->first, read_to + 1);
  }
  return {};
}

Result<std::vector<std::string>> JobReader::describe_members(JobId submission, JobRange jobs) {
  if (described_ == submission && !sweep_.command.arguments.empty()) return {};
  return runner_.ask<Members>(DescribeMembers{jobs, described_ != submission}).map([&](Members members) {
    if (members.sweep) sweep_ = std::move(*members.sweep);
    const std::string words = join(sweep_.command.arguments, " ");
    has_own_commands_ = !sweep_.grid.empty() || words.empty() || words.find('{') != std::string::npos;
    described_ = submission;
    return std::move(members.lines);
  });
}

Result<> JobReader::for_each_member(ListedJob row, const Visit& visit) {
  const JobRange jobs = row.ids();
  if (jobs.count() == 1) return visit(row);
  const Estimate whole = row.estimate.value_or(Estimate());
  std::vector<std::string> lines;
  for (JobId id = jobs.first; id <= jobs.last; ++id, *row.index += row.index_step) {
    const JobId place = id - jobs.first;
    if (place % kMaxMembersDescribed == 0) {
      auto described = describe_members(row.submission, {id, jobs.last});
      if (!described) return fail(std::move(described.error()));
      lines = std::move(*described);
      lines.resize(kMaxMembersDescribed);
    }
    row.id = row.last_id = id;
    if (has_own_commands_ || row.has_own_name || place == 0) {
      row.params = sweep_.grid.params_of(row.index);
      row.command = arguments_for(sweep_, {id, row.index}, lines[place % kMaxMembersDescribed]);
      if (row.has_own_name) row.name = member_name(sweep_, row.params, {id, row.index});
    }
    if (row.estimate) {
      const double part = static_cast<double>(place) / static_cast<double>(jobs.count() - 1);
      row.estimate->first_start_ms = row.estimate->last_start_ms =
          whole.first_start_ms +
          static_cast<std::int64_t>(part * static_cast<double>(whole.last_start_ms - whole.first_start_ms));
    }
    if (auto visited = visit(row); !visited) return visited;
  }
  return {};
}

Result<std::vector<ListedJob>> JobReader::overview(const JobRanges& jobs, Tally& tally) {
  return page({.jobs = jobs, .is_overview = true}).map([&](JobList list) {
    tally = list.tally;
    return std::move(list.jobs);
  });
}

}  // namespace berth
