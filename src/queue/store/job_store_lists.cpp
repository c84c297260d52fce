// Reading many jobs, without touching each of a large sweep more than need be.
#include <algorithm>

#include "queue/store/job_store.hpp"

namespace berth {
namespace {

void for_each_state(JobStates states, const auto& visit) {
  for (size_t state = 0; state < kJobStateCount; ++state) {
    if ((states >> state & 1U) != 0) visit(state);
  }
}

}  // namespace

std::map<JobLane, JobId> JobStore::lanes() {
  std::map<JobLane, JobId> lanes;
  for (auto rows = database_.query("SELECT shape, priority, size, min(id) FROM jobs INDEXED BY lanes "
                                   "WHERE state = 0 GROUP BY shape, priority, size");
       rows.next();) {
    const JobLane lane{rows.number<std::uint64_t>(), rows.number<int>(), rows.number<std::int64_t>()};
    lanes.emplace(lane, rows.number<JobId>());
  }
  return lanes;
}

std::vector<JobId> JobStore::front_of(const JobLane& lane, size_t count) {
  std::vector<JobId> ids;
  for (auto rows = database_.query("SELECT id FROM jobs INDEXED BY lanes WHERE state = 0 AND shape = ? AND "
                                   "priority = ? AND size = ? ORDER BY id",
                                   {lane.shape, lane.priority, lane.size});
       ids.size() < count && rows.next();) {
    ids.push_back(rows.number<JobId>());
  }
  return ids;
}

std::optional<JobId> JobStore::first_in(JobRange jobs, JobStates states) {
  std::optional<JobId> first;
  for_each_state(states, [&](size_t state) {
    const auto id = database_.number("SELECT min(id) FROM jobs WHERE state = ? AND id BETWEEN ? AND ?",
                                     {state, jobs.first, jobs.last});
    if (id) first = std::min(*id, first.value_or(*id));
  });
  return first;
}

std::optional<JobId> JobStore::last_in(JobRange jobs, JobStates states) {
  std::optional<JobId> last;
  for_each_state(states, [&](size_t state) {
    last = std::max(last, database_.number("SELECT max(id) FROM jobs WHERE state = ? AND id BETWEEN ? AND ?",
                                           {state, jobs.first, jobs.last}));
  });
  return last;
}

JobId JobStore::first_missing(JobRange jobs) {
  JobId id = jobs.first;
  for (auto rows = database_.query("SELECT id FROM jobs WHERE id >= ? ORDER BY id", {id});
       rows.next() && rows.number<JobId>() == id;)
    ++id;
  return id;
}

Tally JobStore::tally(const JobRanges& jobs, JobStates states) {
  Tally tally;
  for (const JobRange& range : jobs) {
    for_each_state(states, [&](size_t state) {
      tally.counts[state] += database_
                                 .number("SELECT count(*) FROM jobs WHERE state = ? AND id BETWEEN ? AND ?",
                                         {state, range.first, range.last})
                                 .value_or(0);
    });
  }
  return tally;
}

void JobStore::extend_over_alike(Job& job, JobRange within, bool downwards) {
  if (job.attempts != 0 || !job.index || job.in_slurm) return;
  const JobId id = job.ids.first;
  auto rows = database_.query(
      downwards
          ? "SELECT id, array_index, submission = ?3 AND state = ?4 AND priority = ?5 AND size = ?6 AND "
            "attempts = 0 AND queued_ms = ?7 AND ended_ms IS ?8 FROM jobs WHERE id < ?1 AND id >= ?2 "
            "ORDER BY id DESC"
          : "SELECT id, array_index, submission = ?3 AND state = ?4 AND priority = ?5 AND size = ?6 AND "
            "attempts = 0 AND queued_ms = ?7 AND ended_ms IS ?8 FROM jobs WHERE id > ?1 AND id <= ?2 "
            "ORDER BY id",
      {id, downwards ? within.first : within.last, job.submission, job.state, job.priority,
       stored_size(job.size), job.queued_ms, job.ended_ms});
  JobId& end = downwards ? job.ids.first : job.ids.last;
  for (std::int64_t last_index = *job.index; rows.next();) {
    const auto next = rows.number<JobId>();
    const auto index = rows.number<std::int64_t>();
    const std::int64_t step = downwards ? last_index - index : index - last_index;
    if (!rows.number<bool>() || next != (downwards ? end - 1 : end + 1)) break;
    if (end != id && step != job.index_step) break;
    job.index_step = step;
    end = next;
    last_index = index;
    if (downwards) job.index = index;
  }
}

std::vector<Job> JobStore::list(const ListJobs& wanted) {
  std::vector<Job> jobs;
  JobRanges ranges = wanted.jobs;
  if (wanted.newest_first) std::ranges::reverse(ranges);
  for (JobRange rest : ranges) {
    while (jobs.size() < wanted.limit && rest.first <= rest.last) {
      const auto id = wanted.newest_first ? last_in(rest, wanted.states) : first_in(rest, wanted.states);
      if (!id) break;
      Job& job = jobs.emplace_back(find(*id).value().job);
      extend_over_alike(job, rest, wanted.newest_first);
      rest = wanted.newest_first ? JobRange{rest.first, job.ids.first - 1}
                                 : JobRange{job.ids.last + 1, rest.last};
    }
  }
  return jobs;
}

}  // namespace berth
