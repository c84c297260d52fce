#include "queue/store/job_table.hpp"

#include <algorithm>

#include "queue/store/columns.hpp"

namespace berth {

std::optional<StoredJob> JobTable::find(JobId id) {
  static const std::string sql = Columns<Progress>::in(
      "SELECT submission, array_index, state, shape, priority, size, auto_size, queued_ms, attempts, "
      "size_from, name, gpus, ram, "
      "slurm_order IS NOT NULL, slurm_job, amendment, coalesce(arrived_ms, queued_ms), ready_ms, {names} "
      "FROM jobs JOIN submissions ON submissions.id = submission WHERE jobs.id = ?");
  auto rows = database_.query(sql.c_str(), {id});
  if (!rows.next()) return std::nullopt;
  StoredJob stored;
  Job& job = stored.job;
  job.id = id;
  job.submission = rows.number<JobId>();
  job.index = rows.number_or_null<std::int64_t>();
  job.state = rows.number<JobState>();
  stored.lane = {rows.number<std::uint64_t>(), rows.number<int>(), rows.number<std::int64_t>()};
  job.priority = stored.lane.priority;
  job.size = size_from_store(stored.lane.size);
  job.auto_size = rows.number<bool>();
  job.queued_ms = rows.number<std::int64_t>();
  job.attempts = rows.number<std::uint32_t>();
  job.size_from = SizeOrigin::parse(rows.bytes());
  job.name = rows.bytes();
  job.gpus = rows.number<std::uint32_t>();
  job.ram_bytes = rows.number<Bytes>();
  job.in_slurm = rows.number<bool>();
  job.slurm_job = rows.bytes();
  job.amendment = rows.number<std::uint64_t>();
  stored.arrived_ms = rows.number<std::int64_t>();
  stored.ready_ms = rows.number_or_null<std::int64_t>();
  Columns<Progress>::read(rows, job);
  return stored;
}

std::optional<JobId> JobTable::first_in(JobRange jobs, JobStates states) {
  std::optional<JobId> first;
  for (const JobState state : each_of(states)) {
    const auto id = database_.number("SELECT min(id) FROM jobs WHERE state = ? AND id BETWEEN ? AND ?",
                                     {state, jobs.first, jobs.last});
    if (id) first = std::min(*id, first.value_or(*id));
  }
  return first;
}

std::optional<JobId> JobTable::last_in(JobRange jobs, JobStates states) {
  std::optional<JobId> last;
  for (const JobState state : each_of(states)) {
    last = std::max(last, database_.number("SELECT max(id) FROM jobs WHERE state = ? AND id BETWEEN ? AND ?",
                                           {state, jobs.first, jobs.last}));
  }
  return last;
}

JobId JobTable::first_missing(JobRange jobs) {
  JobId id = jobs.first;
  for (auto rows = database_.query("SELECT id FROM jobs WHERE id >= ? ORDER BY id", {id});
       rows.next() && rows.number<JobId>() == id;)
    ++id;
  return id;
}

Tally JobTable::tally(const JobRanges& jobs, JobStates states) {
  const bool is_whole = states == kAnyState && jobs == JobRanges{JobRange()};
  if (is_whole && whole_tally_) return *whole_tally_;
  Tally tally;
  for (const JobRange& range : jobs) {
    for (const JobState state : each_of(states)) {
      tally[state] += database_
                          .number("SELECT count(*) FROM jobs WHERE state = ? AND id BETWEEN ? AND ?",
                                  {state, range.first, range.last})
                          .value_or(0);
    }
  }
  if (is_whole) whole_tally_ = tally;
  return tally;
}

void JobTable::extend_over_alike(ListedJob& job, std::uint64_t shape, JobRange within, bool downwards) {
  if (job.attempts != 0 || !job.index || job.in_slurm) return;
  const std::int64_t direction = downwards ? -1 : 1;
  JobId& end = downwards ? job.id : job.last_id;
  std::int64_t index_at_end = *job.index;
  const auto accepts_step = [&](std::int64_t step) {
    return job.ids().count() == 1 || step == job.index_step;
  };
  const auto extend = [&](JobId to, std::int64_t step) {
    index_at_end += static_cast<std::int64_t>(to - end) * step;
    job.index_step = step;
    end = to;
  };
  const auto skip_known_span = [&] {
    const auto span = alike_.around(end);
    if (!span || !accepts_step(span->index_step)) return false;
    const JobId to =
        downwards ? std::max(span->jobs.first, within.first) : std::min(span->jobs.last, within.last);
    if (to == end) return false;
    extend(to, span->index_step);
    return true;
  };
  skip_known_span();
  for (bool has_skipped = true; std::exchange(has_skipped, false);) {
    auto rows = database_.query(
        downwards
            ? "SELECT id, array_index, submission = ?3 AND state = ?4 AND priority = ?5 AND size = ?6 AND "
              "attempts = 0 AND queued_ms = ?7 AND ended_ms IS ?8 AND shape = ?9 AND "
              "coalesce(detail, x'') = ?10 FROM jobs WHERE id < ?1 AND "
              "id >= ?2 ORDER "
              "BY id DESC"
            : "SELECT id, array_index, submission = ?3 AND state = ?4 AND priority = ?5 AND size = ?6 AND "
              "attempts = 0 AND queued_ms = ?7 AND ended_ms IS ?8 AND shape = ?9 AND "
              "coalesce(detail, x'') = ?10 FROM jobs WHERE id > ?1 AND "
              "id <= ?2 ORDER "
              "BY id",
        {end, downwards ? within.first : within.last, job.submission, job.state, job.priority,
         stored_size(job.size), job.queued_ms, job.latest.ended_ms, shape, job.latest.detail});
    while (!has_skipped && rows.next()) {
      const auto next = rows.number<JobId>();
      const std::int64_t step = (rows.number<std::int64_t>() - index_at_end) * direction;
      if (!rows.number<bool>() || next != end + direction || !accepts_step(step)) break;
      extend(next, step);
      has_skipped = skip_known_span();
    }
  }
  if (downwards) job.index = index_at_end;
  alike_.add({job.ids(), job.index_step});
}

JobRanges JobTable::with_refusal(const JobRanges& jobs, size_t limit) {
  JobRanges found;
  for (const JobRange& range : jobs) {
    for (auto rows = database_.query("SELECT id FROM jobs WHERE id BETWEEN ? AND ? AND reason = ?",
                                     {range.first, range.last, to_string(Cause::refused)});
         found.size() < limit && rows.next();) {
      const auto id = rows.number<JobId>();
      found.push_back({id, id});
    }
  }
  return found;
}

std::vector<ListedJob> JobTable::list(const ListJobs& wanted) {
  std::vector<ListedJob> jobs;
  JobRanges ranges = wanted.only_refused ? with_refusal(wanted.jobs, wanted.limit) : wanted.jobs;
  if (wanted.newest_first) std::ranges::reverse(ranges);
  for (JobRange rest : ranges) {
    while (jobs.size() < wanted.limit && rest.first <= rest.last) {
      const auto id = wanted.newest_first ? last_in(rest, wanted.states) : first_in(rest, wanted.states);
      if (!id) break;
      StoredJob stored = get(*id);
      ListedJob& job = jobs.emplace_back(ListedJob{std::move(stored.job)});
      extend_over_alike(job, stored.lane.shape, rest, wanted.newest_first);
      rest = wanted.newest_first ? JobRange{rest.first, job.id - 1} : JobRange{job.last_id + 1, rest.last};
    }
  }
  return jobs;
}

std::map<JobLane, JobId> JobTable::lanes_of(JobRange jobs) {
  std::map<JobLane, JobId> lanes;
  for (auto rows = database_.query("SELECT shape, priority, size, id FROM jobs INDEXED BY jobs_by_state "
                                   "WHERE state = ? AND id BETWEEN ? AND ? ORDER BY id",
                                   {JobState::queued, jobs.first, jobs.last});
       rows.next();) {
    const JobLane lane{rows.number<std::uint64_t>(), rows.number<int>(), rows.number<std::int64_t>()};
    lanes.try_emplace(lane, rows.number<JobId>());
  }
  return lanes;
}

std::vector<JobId> JobTable::front_of(const JobLane& lane, size_t count) {
  std::vector<JobId> ids;
  for (auto rows = database_.query(
           "SELECT id FROM queued_jobs WHERE shape = ? AND priority = ? AND size = ? ORDER BY id",
           {lane.shape, lane.priority, lane.size});
       ids.size() < count && rows.next();) {
    ids.push_back(rows.number<JobId>());
  }
  return ids;
}

JobTable::Outline JobTable::outline(JobRange jobs, JobStates states) {
  constexpr JobId kReadAtEachEnd = 500;
  auto rows = database_.query(
      "SELECT min(CASE WHEN size > 0 THEN size END), max(CASE WHEN size > 0 THEN size END), max(ended_ms) "
      "FROM "
      "(SELECT size, ended_ms, state FROM jobs WHERE id BETWEEN ?1 AND min(?1 + ?4, ?2) UNION ALL "
      "SELECT size, ended_ms, state FROM jobs WHERE id BETWEEN max(?2 - ?4, ?1 + ?4) AND ?2) WHERE (?3 >> "
      "state) & 1",
      {jobs.first, jobs.last, states, kReadAtEachEnd});
  if (!rows.next()) return {};
  return {rows.number_or_null<Bytes>(), rows.number_or_null<Bytes>(), rows.number_or_null<std::int64_t>()};
}

std::optional<std::int64_t> JobTable::typical_run_ms(JobRange jobs) {
  const auto mean = database_.number(
      "SELECT avg(max(ended_ms - started_ms, 0)) FROM (SELECT * FROM jobs INDEXED BY jobs_by_state "
      "WHERE state = ? AND id BETWEEN ? AND ? ORDER BY id DESC LIMIT 20)",
      {JobState::succeeded, jobs.first, jobs.last});
  return mean ? std::optional(static_cast<std::int64_t>(*mean)) : std::nullopt;
}

void JobTable::forget_cached() {
  whole_tally_.reset();
  alike_ = {};
}

}  // namespace berth
