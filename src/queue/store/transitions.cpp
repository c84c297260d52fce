#include "queue/store/transitions.hpp"

#include <algorithm>

#include "base/hash.hpp"
#include "job/command_reading.hpp"
#include "protocol/lines.hpp"
#include "queue/store/columns.hpp"
#include "queue/store/submissions.hpp"

namespace berth {

namespace {

std::uint64_t shape_of(const Submission& submission, JobId first_job) {
  Acquire request = submission.request;
  request.name.clear();
  request.priority = 0;
  request.terms.size = Size();
  // Those that are held back by their own number or time, or sized by their own command, must not hold back
  // others.
  return StableHash()
      .add(encode(request))
      .add(submission.at_once != 0 || submission.not_before_ms != 0 ? std::to_string(first_job) : "")
      .add(submission.auto_size ? std::to_string(submission.command_key) : "")
      .value();
}

bool may_name_cards(std::string_view text) {
  return text.find("_VISIBLE_DEVICES=") != std::string_view::npos;
}

}  // namespace

void JobEvent::count_in(Tally& tally, JobRange counted) const {
  const JobRange shared{std::max(counted.first, jobs.first), std::min(counted.last, jobs.last)};
  if (shared.first > shared.last) return;
  if (from) tally[*from] -= shared.count();
  tally[to] += shared.count();
}

void Transitions::record(const JobEvent& event) {
  if (table_.whole_tally_) event.count_in(*table_.whole_tally_, JobRange());
  events_.push_back(event);
}

bool Transitions::has_queued_jobs() const {
  return std::ranges::count(events_, JobState::queued, &JobEvent::to) > 0;
}

std::int64_t Transitions::note_arrival() {
  const std::int64_t now_ms = clock_.now_ms();
  database_.change("UPDATE counter SET latest_arrival_ms = ?, clock_boot = ?, clock_zero_ns = ?",
                   {now_ms, boot_, clock_.zero().time_since_epoch().count()});
  return now_ms;
}

void Transitions::create(JobRange jobs, const Submit& submit) {
  const Submission& given = submit.submission;
  const auto slurm_start = given.slurm_folder.empty() ? std::nullopt : std::optional(0);
  const JobState state = given.after.empty() && !slurm_start ? JobState::queued : JobState::blocked;
  const std::uint64_t shape = shape_of(given, jobs.first);
  // Jobs that wait for the card that they name must not hold back those that name another. A limit on how
  // many run at once needs them all in one lane, though.
  const bool command_may_name_cards = std::ranges::any_of(given.command.arguments, may_name_cards);
  const Grid& grid = given.grid;
  const auto shape_for = [&](std::optional<std::int64_t> index, std::string_view line, const Params& params) {
    if (given.at_once != 0) return shape;
    const std::uint64_t by_size = grid.key_of(shape, params);
    if (!command_may_name_cards && !may_name_cards(line)) return by_size;
    const CommandReading reading = read_command(arguments_for(given, {0, index}, line));
    return StableHash().add(std::to_string(by_size)).add(reading.choice_of_cards()).value();
  };
  const auto size_for = [&](const Params& params) {
    if (given.auto_size) return std::int64_t{0};
    return stored_size(grid.size_pattern.empty() ? given.request.terms.size
                                                 : grid.size_of(params).value_or(Size()));
  };
  const std::int64_t queued_ms = wall_now_ms();
  const std::int64_t arrived_ms = note_arrival();
  JobId id = jobs.first;
  std::string_view lines = submit.lines;
  const auto add_job = [&](std::optional<std::int64_t> index) {
    const Params params = grid.sizes_differ() ? grid.params_of(index) : Params();
    std::optional<std::string_view> line;
    if (!lines.empty()) line = lines.substr(0, lines.find('\n'));
    if (line) lines.remove_prefix(std::min(line->size() + 1, lines.size()));
    database_.change(
        "INSERT INTO jobs (id, submission, array_index, state, shape, priority, size, auto_size, queued_ms, "
        "arrived_ms, line, slurm_order, slurm_round) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, nullif(?, ?9), ?, ?, "
        "?12)",
        {id++, jobs.first, index, state, shape_for(index, line.value_or(""), params), given.request.priority,
         size_for(params), given.auto_size, queued_ms, arrived_ms, line, slurm_start});
    return Result<>();
  };
  for (JobId first = jobs.first; const IndexRun& run : given.array) {
    if (!grid.sizes_differ()) table_.alike_.add({{first, first + run.count - 1}, run.step});
    first += run.count;
  }
  std::ignore = for_each_index(given, add_job);
  record({jobs, std::nullopt, state});
}

std::uint64_t Transitions::transit(const Selection& selection, JobState to,
                                   const std::function<void(JobRange)>& also) {
  std::vector<JobEvent> runs;
  for (const JobState from : each_of(selection.states & ~any_of(to))) {
    for (auto rows = database_.query(
             "SELECT id FROM jobs INDEXED BY jobs_by_state WHERE state = ? AND id BETWEEN ? AND ? "
             "AND (? OR slurm_order IS NULL) ORDER BY id",
             {from, selection.jobs.first, selection.jobs.last, selection.includes_slurm});
         rows.next();) {
      const auto id = rows.number<JobId>();
      if (runs.empty() || runs.back().from != from || runs.back().jobs.last + 1 != id)
        runs.push_back({{id, id}, from, to});
      runs.back().jobs.last = id;
    }
  }
  std::uint64_t count = 0;
  for (const JobEvent& run : runs) {
    table_.alike_.cut(run.jobs);
    count += database_.change("UPDATE jobs SET state = ? WHERE id BETWEEN ? AND ?",
                              {to, run.jobs.first, run.jobs.last});
    if (also) also(run.jobs);
    record(run);
  }
  return count;
}

void Transitions::save(const StoredJob& stored) {
  const Job& job = stored.job;
  const auto before = database_.number("SELECT state FROM jobs WHERE id = ?", {job.id}).value();
  table_.alike_.remove({job.id, job.id});
  transit({{job.id, job.id}, any_of(before), true}, job.state);
  static const std::string sql = Columns<Progress>::in(
      "UPDATE jobs SET ({names}) = ({values}), attempts = ?, size = ?, size_from = ?, ready_ms = ? WHERE id "
      "= ?");
  database_.change(sql.c_str(),
                   Columns<Progress>::values(job, {job.attempts, stored_size(job.size),
                                                   to_string(job.size_from), stored.ready_ms, job.id}));
}

std::uint64_t Transitions::move(const Selection& selection, JobState to) {
  return transit(selection, to, [&](JobRange jobs) {
    if (to == JobState::queued)
      database_.change("UPDATE jobs SET ready_ms = ? WHERE id BETWEEN ? AND ?",
                       {clock_.now_ms(), jobs.first, jobs.last});
  });
}

std::uint64_t Transitions::end(const Selection& selection, JobState to, Reason reason,
                               const std::string& detail) {
  const std::int64_t now_ms = wall_now_ms();
  return transit(selection, to, [&](JobRange jobs) {
    database_.change("UPDATE jobs SET ended_ms = ?, reason = ?, detail = ? WHERE id BETWEEN ? AND ?",
                     {now_ms, to_string(reason), detail, jobs.first, jobs.last});
  });
}

std::uint64_t Transitions::begin_again(const Selection& selection) {
  const std::int64_t queued_ms = wall_now_ms();
  const std::int64_t arrived_ms = note_arrival();
  static const std::string sql = Columns<Progress>::in(
      "UPDATE jobs SET ({names}) = ({values}), queued_ms = ?, arrived_ms = ?, size_from = NULL, "
      "size = CASE WHEN auto_size THEN 0 ELSE size END, slurm_order = slurm_order * 0, "
      "slurm_round = slurm_round + 1, slurm_job = NULL WHERE id BETWEEN ? AND ?");
  return transit(selection, JobState::blocked, [&](JobRange jobs) {
    database_.change(sql.c_str(),
                     Columns<Progress>::values({}, {queued_ms, arrived_ms, jobs.first, jobs.last}));
  });
}

std::uint64_t Transitions::change_request(const Selection& selection, const ActOnJobs& act) {
  const JobRange jobs = selection.jobs;
  table_.alike_.cut(jobs);
  std::uint64_t count = 0;
  if (act.priority) {
    count = database_.change(
        "UPDATE jobs SET priority = ?4 "
        "WHERE id BETWEEN ?1 AND ?2 AND (?3 >> state) & 1 AND slurm_order IS NULL",
        {jobs.first, jobs.last, selection.states, act.priority});
  }
  if (act.size || act.auto_size) {
    count = database_.change(
        "UPDATE jobs SET size = ?4, auto_size = (?4 = 0), size_from = NULL "
        "WHERE id BETWEEN ?1 AND ?2 AND (?3 >> state) & 1 AND slurm_order IS NULL",
        {jobs.first, jobs.last, selection.states, stored_size(act.size)});
  }
  return count;
}

// SQLite has no operator for this exclusive or.
void Transitions::reshape(const Selection& selection, std::uint64_t salt) {
  table_.alike_.cut(selection.jobs);
  database_.change(
      "UPDATE jobs SET shape = (shape | ?4) - (shape & ?4) WHERE id BETWEEN ?1 AND ?2 AND (?3 >> state) & 1",
      {selection.jobs.first, selection.jobs.last, selection.states, salt});
}

std::uint64_t Transitions::amend(const Selection& selection,
                                 const std::function<std::uint64_t(std::uint64_t)>& amended) {
  const JobRange jobs = selection.jobs;
  std::vector<std::uint64_t> earlier;
  for (auto rows = database_.query("SELECT DISTINCT coalesce(amendment, 0) FROM jobs "
                                   "WHERE id BETWEEN ?1 AND ?2 AND (?3 >> state) & 1 AND slurm_order IS NULL",
                                   {jobs.first, jobs.last, selection.states});
       rows.next();)
    earlier.push_back(rows.number<std::uint64_t>());
  std::uint64_t count = 0;
  for (const std::uint64_t id : earlier) {
    count += database_.change(
        "UPDATE jobs SET amendment = ?5 WHERE id BETWEEN ?1 AND ?2 AND (?3 >> state) & 1 AND "
        "coalesce(amendment, 0) = ?4",
        {jobs.first, jobs.last, selection.states, id, amended(id)});
  }
  return count;
}

std::uint64_t Transitions::remove(const Selection& selection, std::int64_t ended_before_ms) {
  const JobRange jobs = selection.jobs;
  const std::uint64_t count =
      database_.change("DELETE FROM jobs WHERE id BETWEEN ?1 AND ?2 AND (?3 >> state) & 1 AND ended_ms < ?4",
                       {jobs.first, jobs.last, selection.states, ended_before_ms});
  if (count == 0) return 0;
  table_.alike_.remove(jobs);
  table_.whole_tally_.reset();
  database_.change(
      "DELETE FROM ended_attempts WHERE job BETWEEN ? AND ? AND job NOT IN (SELECT id FROM jobs)",
      {jobs.first, jobs.last});
  return count;
}

}  // namespace berth
