#include "queue/store/job_store.hpp"

#include "base/hash.hpp"
#include "base/text.hpp"
#include "job/command_reading.hpp"
#include "protocol/codec.hpp"
#include "queue/packing.hpp"

namespace berth {
namespace {

constexpr std::uint64_t kStoreFormat = 1;
constexpr size_t kMaxUnpacked = 64;

// A state is a JobState, a size is as stored_size() has it, and a submission goes by its first job.
// Only a job for Slurm has a slurm_order.
constexpr const char* kSchema = R"(
  BEGIN;
  CREATE TABLE counter (next_job INTEGER NOT NULL);
  CREATE TABLE submissions (
    id INTEGER PRIMARY KEY, last_job INTEGER NOT NULL, token INTEGER NOT NULL UNIQUE, name BLOB NOT NULL,
    gpus INTEGER NOT NULL, ram INTEGER NOT NULL, packed BLOB NOT NULL, slurm_folder BLOB);
  CREATE INDEX slurm_submissions ON submissions (id) WHERE slurm_folder IS NOT NULL;
  CREATE TABLE jobs (
    id INTEGER PRIMARY KEY, submission INTEGER NOT NULL, array_index INTEGER, state INTEGER NOT NULL,
    shape INTEGER NOT NULL, priority INTEGER NOT NULL, size INTEGER NOT NULL, auto_size INTEGER NOT NULL,
    queued_ms INTEGER NOT NULL, ready_ms INTEGER,
    attempts INTEGER NOT NULL DEFAULT 0, retries_used INTEGER NOT NULL DEFAULT 0,
    enlargements INTEGER NOT NULL DEFAULT 0, started_ms INTEGER, ended_ms INTEGER, exit_code INTEGER,
    granted INTEGER, peak INTEGER, devices BLOB, size_from BLOB, reason BLOB, detail BLOB, line BLOB,
    slurm_order INTEGER, slurm_round INTEGER, slurm_job BLOB);
  CREATE INDEX jobs_by_state ON jobs (state);
  CREATE INDEX lanes ON jobs (shape, priority, size) WHERE state = 0;
  CREATE INDEX unfinished_in_slurm ON jobs (id) WHERE slurm_order IS NOT NULL AND state < 4;
  CREATE TABLE dependencies (
    submission INTEGER NOT NULL, first INTEGER NOT NULL, last INTEGER NOT NULL, on_any_end INTEGER NOT NULL,
    pending INTEGER NOT NULL, cleaned_failure INTEGER NOT NULL);
  CREATE INDEX dependencies_of ON dependencies (submission);
  CREATE INDEX pending_dependencies ON dependencies (last) WHERE pending;
  CREATE TABLE attempts (
    job INTEGER PRIMARY KEY, boot BLOB NOT NULL, keeper_pid INTEGER NOT NULL, keeper_start INTEGER NOT NULL,
    token INTEGER NOT NULL, whole_device INTEGER NOT NULL, time_limit_ends_ns INTEGER NOT NULL,
    kill_grace_ns INTEGER NOT NULL, record_slot INTEGER NOT NULL, cancelled INTEGER NOT NULL);
  INSERT INTO counter VALUES (1);
  PRAGMA user_version = 1;
  COMMIT;
)";

std::uint64_t shape_of(const Submission& submission, JobId first_job) {
  Acquire request = submission.request;
  request.name.clear();
  request.priority = 0;
  request.terms.size = Size();
  // Those that are held back by their own number, or sized by their own command, must not hold back others.
  return StableHash()
      .add(encode(request))
      .add(submission.at_once != 0 ? std::to_string(first_job) : "")
      .add(submission.auto_size ? std::to_string(submission.command_key) : "")
      .value();
}

std::vector<std::string> arguments_for(const Command& command, std::optional<std::int64_t> index,
                                       std::string_view line) {
  std::vector<std::string> arguments =
      command.arguments.empty() ? shell_command(std::string(line), command.shell) : command.arguments;
  if (index) fill_in(arguments, "{array_index}", std::to_string(*index));
  return arguments;
}

bool may_name_cards(std::string_view text) {
  return text.find("_VISIBLE_DEVICES=") != std::string_view::npos;
}

}  // namespace

bool JobStore::may_span_lanes(const Submit& submit) {
  return may_name_cards(submit.lines) ||
         std::ranges::any_of(submit.submission.command.arguments, may_name_cards);
}

Result<JobStore> JobStore::open(const std::string& path) {
  try {
    JobStore store(path);
    Database& database = store.database_;
    // Exclusive, the log needs no shared memory, and so works on NFS. Until the format is known, closing must
    // not fold the log into the file.
    database.keep_log_on_close(true);
    database.execute("PRAGMA locking_mode = EXCLUSIVE");
    const std::uint64_t format = database.number("PRAGMA user_version").value_or(0);
    if (format > kStoreFormat) {
      return fail(
          ErrorCode::invalid,
          "the job store {} is of format {}, from a newer berth; use that version, which has all its jobs",
          path, format);
    }
    database.keep_log_on_close(false);
    database.execute(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA temp_store = MEMORY;"
        "PRAGMA journal_size_limit = 8388608");
    if (format == 0) database.execute(kSchema);
    return store;
  } catch (const StoreFailure& failure) {
    return fail(ErrorCode::system, "{}", failure.what());
  }
}

void JobStore::roll_back() {
  database_.roll_back();
  unpacked_.clear();
}

std::int64_t JobStore::stored_size(std::optional<Size> size) {
  if (!size) return 0;
  const auto amount = static_cast<std::int64_t>(size->amount);
  return size->unit == Size::Unit::bytes ? amount : -amount;
}

std::optional<Size> JobStore::size_from_store(std::int64_t size) {
  if (size == 0) return std::nullopt;
  return size > 0 ? Size::of_bytes(static_cast<Bytes>(size)) : Size::of_share(static_cast<Share>(-size));
}

std::optional<JobRange> JobStore::find_submitted(Token token) {
  auto rows = database_.query("SELECT id, last_job FROM submissions WHERE token = ?", {token});
  if (!rows.next()) return std::nullopt;
  return JobRange{rows.number<JobId>(), rows.number<JobId>()};
}

bool JobStore::has_room_for(std::uint64_t count, std::uint64_t limit) {
  // Counting is slow, and needless until that many numbers have been given out.
  return database_.number("SELECT next_job FROM counter").value_or(0) + count <= limit ||
         database_.number("SELECT count(*) FROM jobs").value_or(0) + count <= limit;
}

JobRange JobStore::add(const Submit& submit, std::int64_t now_ms) {
  const Submission& given = submit.submission;
  const JobId first = database_.number("SELECT next_job FROM counter").value_or(1);
  const JobRange jobs{first, first + given.job_count() - 1};
  database_.change("UPDATE counter SET next_job = ?", {jobs.last + 1});
  const bool in_slurm = !given.slurm_folder.empty();
  database_.change(
      "INSERT INTO submissions VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
      {first, jobs.last, submit.token, given.request.name, given.request.gpus, given.request.ram_bytes,
       pack(given), in_slurm ? std::optional(given.slurm_folder) : std::nullopt});
  for (const Dependency& after : given.after) {
    database_.change("INSERT INTO dependencies VALUES (?, ?, ?, ?, 1, 0)",
                     {first, after.jobs.first, after.jobs.last, after.on_any_end});
  }
  const JobState state = given.after.empty() && !in_slurm ? JobState::queued : JobState::blocked;
  const std::uint64_t shape = shape_of(given, first);
  // Jobs that wait for the card that they name must not hold back those that name another. A limit on how
  // many run at once needs them all in one lane, though.
  const bool command_may_name_cards = std::ranges::any_of(given.command.arguments, may_name_cards);
  const auto shape_for = [&](std::optional<std::int64_t> index, std::string_view line) {
    if (given.at_once != 0 || (!command_may_name_cards && !may_name_cards(line))) return shape;
    const CommandReading reading = read_command(arguments_for(given.command, index, line));
    return StableHash().add(std::to_string(shape)).add(reading.choice_of_cards()).value();
  };
  const std::int64_t size = given.auto_size ? 0 : stored_size(given.request.terms.size);
  JobId id = first;
  std::string_view lines = submit.lines;
  const auto add_job = [&](std::optional<std::int64_t> index) {
    std::optional<std::string_view> line;
    if (!lines.empty()) line = lines.substr(0, lines.find('\n'));
    if (line) lines.remove_prefix(std::min(line->size() + 1, lines.size()));
    database_.change(
        "INSERT INTO jobs (id, submission, array_index, state, shape, priority, size, auto_size, queued_ms, "
        "line) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        {id++, first, index, state, shape_for(index, line.value_or("")), given.request.priority, size,
         given.auto_size, now_ms, line});
  };
  if (given.array.empty()) add_job(std::nullopt);
  for (const IndexRun& run : given.array) {
    for (std::uint64_t place = 0; place < run.count; ++place)
      add_job(run.first + static_cast<std::int64_t>(place) * run.step);
  }
  if (in_slurm) {
    database_.change("UPDATE jobs SET slurm_order = 0, slurm_round = 0 WHERE id BETWEEN ? AND ?",
                     {jobs.first, jobs.last});
  }
  return jobs;
}

std::shared_ptr<const Submission> JobStore::submission(JobId first_job) {
  if (const auto found = unpacked_.find(first_job); found != unpacked_.end()) return found->second;
  auto rows = database_.query("SELECT packed FROM submissions WHERE id = ?", {first_job});
  auto unpacked = rows.next() ? unpack<Submission>(rows.bytes()) : std::nullopt;
  if (!unpacked)
    throw StoreFailure(formatted("the command of job {0} cannot be read; run `berth cancel {0}`", first_job));
  if (unpacked_.size() >= kMaxUnpacked) unpacked_.erase(unpacked_.begin());
  return unpacked_[first_job] = std::make_shared<const Submission>(std::move(*unpacked));
}

std::optional<StoredJob> JobStore::find(JobId id) {
  auto rows = database_.query(
      "SELECT submission, array_index, state, shape, priority, size, auto_size, queued_ms, attempts, "
      "retries_used, enlargements, started_ms, ended_ms, exit_code, granted, peak, devices, size_from, "
      "reason, detail, name, gpus, ram, slurm_order IS NOT NULL, slurm_job, ready_ms "
      "FROM jobs JOIN submissions ON submissions.id = submission WHERE jobs.id = ?",
      {id});
  if (!rows.next()) return std::nullopt;
  StoredJob stored;
  Job& job = stored.job;
  job.ids = {id, id};
  job.submission = rows.number<JobId>();
  job.index = rows.number_or_null<std::int64_t>();
  job.state = rows.number<JobState>();
  stored.lane = {rows.number<std::uint64_t>(), rows.number<int>(), rows.number<std::int64_t>()};
  job.priority = stored.lane.priority;
  job.size = size_from_store(stored.lane.size);
  job.auto_size = rows.number<bool>();
  job.queued_ms = rows.number<std::int64_t>();
  job.attempts = rows.number<std::uint32_t>();
  stored.retries_used = rows.number<std::uint32_t>();
  stored.enlargements = rows.number<std::uint32_t>();
  job.started_ms = rows.number_or_null<std::int64_t>();
  job.ended_ms = rows.number_or_null<std::int64_t>();
  job.exit_code = rows.number_or_null<int>();
  job.granted_bytes = rows.number_or_null<Bytes>();
  job.peak_bytes = rows.number_or_null<Bytes>();
  for (std::string* text : {&job.devices, &job.size_from, &job.reason, &job.detail, &job.name})
    *text = rows.bytes();
  job.gpus = rows.number<std::uint32_t>();
  job.ram_bytes = rows.number<Bytes>();
  job.in_slurm = rows.number<bool>();
  job.slurm_job = rows.bytes();
  stored.ready_ms = rows.number_or_null<std::int64_t>();
  return stored;
}

std::vector<std::string> JobStore::arguments_of(const Job& job) {
  const auto given = submission(job.submission);
  if (!given->command.arguments.empty()) return arguments_for(given->command, job.index, "");
  auto rows = database_.query("SELECT line FROM jobs WHERE id = ?", {job.ids.first});
  return arguments_for(given->command, job.index, rows.next() ? rows.bytes() : "");
}

void JobStore::save(const StoredJob& stored) {
  const Job& job = stored.job;
  database_.change(
      "UPDATE jobs SET state = ?, size = ?, attempts = ?, retries_used = ?, enlargements = ?, "
      "started_ms = ?, ended_ms = ?, exit_code = ?, granted = ?, peak = ?, devices = ?, size_from = ?, "
      "reason = ?, detail = ?, ready_ms = ? WHERE id = ?",
      {job.state, stored_size(job.size), job.attempts, stored.retries_used, stored.enlargements,
       job.started_ms, job.ended_ms, job.exit_code, job.granted_bytes, job.peak_bytes, job.devices,
       job.size_from, job.reason, job.detail, stored.ready_ms, job.ids.first});
}

std::vector<Attempt> JobStore::attempts() {
  std::vector<Attempt> attempts;
  for (auto rows = database_.query("SELECT * FROM attempts"); rows.next();) {
    attempts.push_back({rows.number<JobId>(),
                        rows.bytes(),
                        {rows.number<pid_t>(), rows.number<std::uint64_t>()},
                        rows.number<Token>(),
                        rows.number<bool>(),
                        Time(rows.number<Duration>()),
                        rows.number<Duration>(),
                        rows.number<std::uint32_t>(),
                        rows.number<bool>()});
  }
  return attempts;
}

void JobStore::save_attempt(const Attempt& attempt) {
  database_.change("REPLACE INTO attempts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                   {attempt.job, attempt.boot, attempt.keeper.pid, attempt.keeper.start, attempt.token,
                    attempt.has_whole_device, attempt.time_limit_ends.time_since_epoch().count(),
                    attempt.kill_grace.count(), attempt.record_slot, attempt.is_cancelled});
}

void JobStore::erase_attempt(JobId job) { database_.change("DELETE FROM attempts WHERE job = ?", {job}); }

}  // namespace berth
