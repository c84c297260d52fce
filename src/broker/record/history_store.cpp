#include "broker/record/history_store.hpp"

#include <array>
#include <cstdio>

#include "base/text.hpp"
#include "broker/leases/ended_lease.hpp"
#include "broker/readings/day_notes.hpp"
#include "broker/record/released_history.hpp"

namespace berth {
namespace {

// The rows lie in the order of their ends, with the columns that the sums read first, so that a year's sums
// are one pass with no index. `use_mib` is the lease's use_over_time, with commas between the steps.
constexpr std::array kHistoryMigrations{
    R"(
CREATE TABLE leases (
  ended_ms INTEGER NOT NULL, id INTEGER NOT NULL, started_ms INTEGER NOT NULL, arrived_ms INTEGER NOT NULL,
  outcome INTEGER NOT NULL, mean_reserved INTEGER NOT NULL, mean_used INTEGER, uid INTEGER NOT NULL,
  name TEXT NOT NULL, devices TEXT NOT NULL, bytes INTEGER NOT NULL, job INTEGER, exclusive INTEGER,
  priority INTEGER, time_limit_ns INTEGER, peak INTEGER, overrun INTEGER, is_partial INTEGER, exit_code INTEGER,
  overrun_cause TEXT, use_mib TEXT, PRIMARY KEY (ended_ms, id, started_ms)) WITHOUT ROWID;
CREATE TABLE day (
  time_ms INTEGER NOT NULL, device TEXT NOT NULL, used INTEGER, unused INTEGER, foreign_bytes INTEGER,
  marks INTEGER NOT NULL, cause TEXT NOT NULL, PRIMARY KEY (time_ms, device)) WITHOUT ROWID;
)",
    "ALTER TABLE leases ADD peak_ram INTEGER", "ALTER TABLE leases ADD cause TEXT", R"(
ALTER TABLE leases ADD group_name TEXT;
ALTER TABLE leases ADD mean_cpus REAL;
ALTER TABLE leases ADD mean_load_percent INTEGER;
ALTER TABLE leases ADD detail TEXT;
-- Of equal faults in one step of the day, only the first is kept.
CREATE TABLE faults (
  step_ms INTEGER NOT NULL, device TEXT NOT NULL, cause TEXT NOT NULL, time_ms INTEGER NOT NULL,
  PRIMARY KEY (step_ms, device, cause)) WITHOUT ROWID;
INSERT INTO faults SELECT time_ms, device, cause, time_ms FROM day WHERE marks & 16;
)"};

constexpr Database::Wording kHistoryWording{"keep the history in",
                                            "berth moves it aside and begins a new one",
                                            "check the free space and permissions there"};
constexpr std::int64_t kDayMs = 86'400'000;
constexpr std::int64_t kKeptMs = 366 * kDayMs;
// That is about eight million leases.
constexpr std::uint64_t kMaxHistoryBytes = 2 * kGiB;

EndedLease lease_from(Database::Rows& row) {
  EndedLease lease;
  lease.ended_ms = row.number<std::int64_t>();
  lease.id = row.number<LeaseId>();
  lease.started_ms = row.number<std::int64_t>();
  lease.arrived_ms = row.number<std::int64_t>();
  lease.outcome = static_cast<LeaseOutcome>(row.number<size_t>() % kNames<LeaseOutcome>.size());
  lease.reserved_byte_seconds = row.number<double>() * seconds_held(lease);
  if (const auto used = row.number_or_null<double>()) lease.used_byte_seconds = *used * seconds_held(lease);
  lease.uid = row.number<Uid>();
  lease.name = row.bytes();
  const std::string devices = row.bytes();
  for (const std::string_view device : split(devices, ',')) lease.devices.emplace_back(device);
  lease.bytes = row.number<Bytes>();
  lease.job = row.number_or_null<std::uint64_t>();
  lease.exclusive = row.number<bool>();
  lease.priority = row.number<int>();
  lease.time_limit = Duration(row.number_or_null<std::int64_t>().value_or(kForever.count()));
  lease.peak_bytes = row.number_or_null<Bytes>();
  lease.overrun = row.number<bool>();
  lease.is_partial = row.number<bool>();
  lease.exit_code = row.number_or_null<int>();
  lease.overrun_cause = row.bytes();
  const std::string steps = row.bytes();
  for (const std::string_view step : split(steps, ',')) {
    if (const auto mib = to_integer<Bytes>(step)) lease.use_over_time.push_back(*mib * kMiB);
  }
  lease.peak_ram_bytes = row.number_or_null<Bytes>();
  if (const auto cause = row.bytes_or_null()) lease.cause = value_named<Cause>(*cause);
  lease.group = row.bytes_or_null();
  lease.mean_cpus = row.number_or_null<double>();
  lease.mean_load_percent = row.number_or_null<std::uint32_t>();
  lease.detail = row.bytes();
  return lease;
}

}  // namespace

Database& HistoryStore::opened() {
  if (database_ && is_missing(path())) {
    database_->write_again();
    database_.reset();
  }
  if (database_) return *database_;
  Database database(path(), kHistoryWording);
  if (database.migrate("PRAGMA synchronous = NORMAL; PRAGMA cache_size = -256", kHistoryMigrations) >
      kHistoryMigrations.size()) {
    throw StoreFailure(
        formatted("the history {} was written by a newer berth; use that version, or move the file away",
                  quote(path())));
  }
  database_.emplace(std::move(database));
  take_over_released_files();
  return *database_;
}

// A file is removed only once its leases are on the disk here. If that is cut short they are read again, and
// the table's key keeps them from being there twice.
void HistoryStore::take_over_released_files() {
  for (const std::string& file : {folder_ + "/history.old", folder_ + "/history"}) {
    if (!read_released_history(file, [&](const EndedLease& lease) { insert(lease); })) continue;
    database_->commit();
    database_->execute("PRAGMA wal_checkpoint(TRUNCATE)");
    std::remove(file.c_str());
  }
}

void HistoryStore::recover_from(const StoreFailure& failure) {
  if (failure.is_damage) {
    for (const char* suffix : {"", "-wal"})
      std::rename((path() + suffix).c_str(), (path() + ".damaged" + suffix).c_str());
  }
  database_.reset();
}

void HistoryStore::insert(const EndedLease& lease) {
  using Text = Database::Text;
  const auto sums = UsageAdder::Lease::of(lease, UsageKey::device);
  std::vector<std::string> steps;
  steps.reserve(lease.use_over_time.size());
  for (const Bytes bytes : lease.use_over_time) steps.push_back(std::to_string((bytes + kMiB - 1) / kMiB));
  database_->change(
      "INSERT OR IGNORE INTO leases VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, "
      "?, ?, ?, ?, ?, ?)",
      {lease.ended_ms,
       lease.id,
       lease.started_ms,
       lease.arrived_ms,
       lease.outcome,
       sums.mean_reserved,
       sums.mean_used,
       lease.uid,
       Text{lease.name},
       Text{sums.text},
       lease.bytes,
       lease.job,
       lease.exclusive,
       lease.priority,
       lease.time_limit == kForever ? std::nullopt : std::optional(lease.time_limit.count()),
       lease.peak_bytes,
       lease.overrun,
       lease.is_partial,
       lease.exit_code,
       Text{lease.overrun_cause},
       Text{join(steps, ",")},
       lease.peak_ram_bytes,
       lease.cause ? std::optional(Text{to_string(*lease.cause)}) : std::nullopt,
       lease.group ? std::optional(Text{*lease.group}) : std::nullopt,
       lease.mean_cpus,
       lease.mean_load_percent,
       Text{lease.detail}});
}

// Only a few go for each that comes, so a clock that is set years ahead by mistake does not wipe the record.
void HistoryStore::forget_oldest(size_t at_most, std::int64_t now_ms) {
  const auto figure = [&](const char* pragma) { return database_->number(pragma).value_or(0); };
  const bool is_full =
      (figure("PRAGMA page_count") - figure("PRAGMA freelist_count")) * figure("PRAGMA page_size") >
      kMaxHistoryBytes;
  database_->change(
      "DELETE FROM leases WHERE ended_ms <= (SELECT max(ended_ms) FROM (SELECT ended_ms FROM leases WHERE "
      "ended_ms < ? ORDER BY ended_ms LIMIT ?))",
      {is_full ? now_ms : now_ms - kKeptMs, at_most});
}

void HistoryStore::add(const std::vector<EndedLease>& leases, const DayReply& day) {
  const std::vector<DayPoint>& points = day.points;
  Database& database = opened();
  for (const EndedLease& lease : leases) insert(lease);
  if (!leases.empty()) forget_oldest(10 * leases.size(), leases.back().ended_ms);
  for (const DayPoint& point : points) {
    const Database::Text device{point.device};
    database.change(
        "INSERT INTO day VALUES (?, ?, NULL, NULL, NULL, ?, ?) ON CONFLICT (time_ms, device) DO UPDATE SET "
        "marks = marks | excluded.marks, cause = CASE excluded.cause WHEN '' THEN cause ELSE excluded.cause "
        "END",
        {point.time_ms, device, point.marks, Database::Text{point.cause}});
    database.change(
        "UPDATE day SET used = ?3, unused = ?4, foreign_bytes = ?5 WHERE time_ms = ?1 AND device = ?2 AND "
        "(used IS NULL OR (used + foreign_bytes, unused) < (?3 + ?5, ?4))",
        {point.time_ms, device, point.used_bytes, point.unused_bytes, point.foreign_bytes});
  }
  for (const DeviceFault& fault : day.faults) {
    database.change("INSERT OR IGNORE INTO faults VALUES (?, ?, ?, ?)",
                    {start_of_step(fault.time_ms), Database::Text{fault.device}, Database::Text{fault.cause},
                     fault.time_ms});
  }
  if (!points.empty()) {
    database.change("DELETE FROM day WHERE time_ms < ?", {points.back().time_ms - kDayMs});
    database.change("DELETE FROM faults WHERE step_ms < ?", {points.back().time_ms - kDayMs});
  }
  database.commit();
}

std::vector<EndedLease> HistoryStore::list(const GetHistory& wanted) {
  const auto group = wanted.group ? std::optional(Database::Text{*wanted.group}) : std::nullopt;
  std::vector<EndedLease> leases;
  for (auto rows = opened().query(
           "SELECT * FROM leases WHERE ended_ms >= ?1 AND ended_ms < ?4 AND (?2 IS "
           "NULL OR uid = ?2) AND (?5 IS NULL OR group_name = ?5) ORDER BY ended_ms DESC, id DESC LIMIT ?3",
           {wanted.since_ms, wanted.uid, std::min(wanted.limit, kMaxHistory),
            wanted.until_ms.value_or(INT64_MAX), group});
       rows.next();)
    leases.push_back(lease_from(rows));
  std::ranges::reverse(leases);
  return leases;
}

void HistoryStore::add_up(UsageAdder& adder) {
  // There is one for each UsageKey, so that no column is read in vain.
  constexpr std::array kQueries{
      "SELECT ended_ms, started_ms, arrived_ms, outcome, mean_reserved, mean_used, uid FROM leases WHERE "
      "ended_ms >= ?",
      "SELECT ended_ms, started_ms, arrived_ms, outcome, mean_reserved, mean_used, name FROM leases WHERE "
      "ended_ms >= ? ORDER BY ended_ms DESC",
      "SELECT ended_ms, started_ms, arrived_ms, outcome, mean_reserved, mean_used, devices FROM leases WHERE "
      "ended_ms >= ?",
      "SELECT ended_ms, started_ms, arrived_ms, outcome, mean_reserved, mean_used FROM leases WHERE ended_ms "
      ">= ?",
      "SELECT ended_ms, started_ms, arrived_ms, outcome, mean_reserved, mean_used, coalesce(group_name, '') "
      "FROM leases WHERE "
      "ended_ms >= ? ORDER BY ended_ms DESC"};
  const UsageKey by = adder.question().by;
  UsageAdder::Lease lease;
  for (auto rows = opened().query(kQueries.at(static_cast<size_t>(by)), {adder.question().since_ms});
       rows.next();) {
    lease.ended_ms = rows.number<std::int64_t>();
    lease.started_ms = rows.number<std::int64_t>();
    lease.arrived_ms = rows.number<std::int64_t>();
    lease.outcome = rows.number<LeaseOutcome>();
    lease.mean_reserved = rows.number<Bytes>();
    lease.mean_used = rows.number_or_null<Bytes>();
    if (by == UsageKey::user) lease.uid = rows.number<Uid>();
    if (by != UsageKey::user && by != UsageKey::day) lease.text = rows.bytes();
    adder.add(lease);
  }
}

DayReply HistoryStore::day_since(std::int64_t time_ms) {
  DayReply day;
  for (auto rows = opened().query("SELECT device, time_ms, used, unused, foreign_bytes, marks, cause FROM "
                                  "day WHERE time_ms >= ? ORDER BY time_ms",
                                  {time_ms});
       rows.next();) {
    day.points.push_back({rows.bytes(), rows.number<std::int64_t>(), rows.number_or_null<Bytes>(),
                          rows.number_or_null<Bytes>(), rows.number_or_null<Bytes>(),
                          rows.number<std::uint32_t>(), rows.bytes()});
  }
  for (auto rows = opened().query(
           "SELECT device, time_ms, cause FROM faults WHERE time_ms >= ? ORDER BY time_ms", {time_ms});
       rows.next();)
    day.faults.push_back({rows.bytes(), rows.number<std::int64_t>(), rows.bytes()});
  return day;
}

}  // namespace berth
