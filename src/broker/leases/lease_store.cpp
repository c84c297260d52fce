#include "broker/leases/lease_store.hpp"

#include <sqlite3.h>
#include <sys/stat.h>

#include <cstdio>

#include "base/text.hpp"
#include "protocol/codec.hpp"

namespace berth {
namespace {

constexpr int kFormat = 1;
// Not one of SQLite's codes.
constexpr int kNewerFormat = -1;

constexpr const char* kSchema = R"(
  BEGIN;
  CREATE TABLE leases (id INTEGER PRIMARY KEY, record TEXT NOT NULL);
  CREATE TABLE broker (boot_id TEXT NOT NULL, next_id INTEGER NOT NULL);
  CREATE TABLE health (device TEXT PRIMARY KEY, fence TEXT, drained INTEGER NOT NULL) WITHOUT ROWID;
  INSERT INTO broker VALUES ('', 1);
  PRAGMA user_version = 1;
  COMMIT;
)";

// A version that does not know this table loses nothing by that, so the format stays the same.
constexpr const char* kOldFencesSchema =
    "CREATE TABLE IF NOT EXISTS fences_before_boot (device TEXT PRIMARY KEY, fence TEXT NOT NULL) WITHOUT "
    "ROWID";

int run(sqlite3_stmt* statement) {
  const int code = sqlite3_step(statement);
  sqlite3_reset(statement);
  return code == SQLITE_DONE ? SQLITE_OK : code;
}

std::string_view column_text(sqlite3_stmt* statement, int column) {
  const auto* text = reinterpret_cast<const char*>(sqlite3_column_text(statement, column));
  return text == nullptr ? "" : text;
}

// SQLITE_ERROR is a missing table or column.
bool means_damage(int code) {
  return code == SQLITE_CORRUPT || code == SQLITE_NOTADB || code == SQLITE_ERROR;
}

bool is_empty_file(const std::string& path) {
  struct stat file {};
  return stat(path.c_str(), &file) == 0 && file.st_size == 0;
}

}  // namespace

void LeaseStore::Close::operator()(sqlite3* database) const { sqlite3_close_v2(database); }
void LeaseStore::Close::operator()(sqlite3_stmt* statement) const { sqlite3_finalize(statement); }

Result<LeaseStore> LeaseStore::open(const std::string& path, const std::string& boot_id, Contents& contents) {
  LeaseStore store(path);
  // SQLite takes an empty file for a new store, and deletes its log.
  int code = is_empty_file(path) && exists(path + "-wal") ? SQLITE_CORRUPT : store.load(boot_id, contents);
  if (means_damage(code)) {
    const std::string aside = path + ".damaged";
    // Before closing, which would fold the log into the evidence.
    for (const char* suffix : {"", "-wal"}) std::rename((path + suffix).c_str(), (aside + suffix).c_str());
    store = LeaseStore(path);
    contents = {.set_aside = aside};
    code = store.load(boot_id, contents);
  }
  if (code == kNewerFormat) {
    return fail(ErrorCode::invalid,
                "the lease store {} was written by a newer berth; use that version, or remove the file once "
                "no job runs",
                quote(path));
  }
  if (code != SQLITE_OK) return store.failure(code);
  return store;
}

int LeaseStore::load(const std::string& boot_id, Contents& contents) {
  sqlite3* opened = nullptr;
  const int open_code = sqlite3_open_v2(
      path_.c_str(), &opened, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX, nullptr);
  database_.reset(opened);
  if (open_code != SQLITE_OK) return open_code;
  // A broker on its way out may still have it.
  sqlite3_busy_timeout(opened, 5000);
  // Exclusive, the log needs no shared memory, and so works on NFS.
  if (const int code = execute("PRAGMA locking_mode = EXCLUSIVE")) return code;

  std::string value;
  if (const int code = read_value("PRAGMA user_version", value)) return code;
  const int format = to_integer<int>(value).value_or(0);
  if (format > kFormat) return kNewerFormat;
  if (const int code =
          execute("PRAGMA synchronous = OFF; PRAGMA page_size = 2048; PRAGMA journal_mode = WAL"))
    return code;
  if (const int code = format == 0 ? execute(kSchema) : SQLITE_OK) return code;
  if (const int code = read_value("PRAGMA quick_check", value)) return code;
  if (value != "ok") return SQLITE_CORRUPT;
  if (const int code = execute(kOldFencesSchema)) return code;

  if (const int code = read_value("SELECT boot_id FROM broker", value)) return code;
  if (value != boot_id) {
    const std::unique_ptr<char, void (*)(void*)> sql(
        sqlite3_mprintf(
            "BEGIN; DELETE FROM leases; UPDATE broker SET boot_id = %Q; "
            "REPLACE INTO fences_before_boot SELECT device, fence FROM health WHERE fence NOT NULL; COMMIT",
            boot_id.c_str()),
        sqlite3_free);
    if (const int code = execute(sql.get())) return code;
  }
  if (const int code = read_value("SELECT next_id FROM broker", value)) return code;
  contents.next_id = std::max<LeaseId>(to_integer<LeaseId>(value).value_or(1), 1);

  if (const int code = prepare("BEGIN", begin_)) return code;
  if (const int code = prepare("COMMIT", commit_)) return code;
  if (const int code = prepare("REPLACE INTO leases VALUES (?, ?)", save_)) return code;
  if (const int code = prepare("DELETE FROM leases WHERE id = ?", erase_)) return code;
  if (const int code = prepare("UPDATE broker SET next_id = ?", save_next_id_)) return code;
  if (const int code = read_health(contents)) return code;
  return read_leases(contents);
}

int LeaseStore::read_health(Contents& contents) {
  Statement select;
  if (const int code =
          prepare("SELECT device, fence, drained, (device, fence) IN fences_before_boot FROM health "
                  "WHERE fence NOT NULL OR drained",
                  select))
    return code;
  int code = SQLITE_OK;
  while ((code = sqlite3_step(select.get())) == SQLITE_ROW) {
    auto& [health, fence_predates_boot] = contents.health[std::string(column_text(select.get(), 0))];
    if (sqlite3_column_type(select.get(), 1) != SQLITE_NULL) health.fence = column_text(select.get(), 1);
    health.drained = sqlite3_column_int(select.get(), 2) != 0;
    fence_predates_boot = sqlite3_column_int(select.get(), 3) != 0;
  }
  return code == SQLITE_DONE ? SQLITE_OK : code;
}

Result<> LeaseStore::save_health(const std::string& device, const StoredHealth& stored) {
  const DeviceHealth& health = stored.health;
  // First, so that a crash between the two steps leaves a fence that stays, and never one that lifts.
  if (!stored.fence_predates_boot) {
    Statement forget;
    if (const int code = prepare("DELETE FROM fences_before_boot WHERE device = ?", forget))
      return failure(code);
    sqlite3_bind_text(forget.get(), 1, device.c_str(), -1, SQLITE_STATIC);
    if (const int code = run(forget.get())) return failure(code);
  }
  Statement save;
  int code = prepare("REPLACE INTO health VALUES (?, ?, ?)", save);
  if (code != SQLITE_OK) return failure(code);
  sqlite3_bind_text(save.get(), 1, device.c_str(), -1, SQLITE_STATIC);
  sqlite3_bind_text(save.get(), 2, health.fence ? health.fence->c_str() : nullptr, -1, SQLITE_STATIC);
  sqlite3_bind_int(save.get(), 3, health.drained ? 1 : 0);
  code = run(save.get());
  return code == SQLITE_OK ? Result<>() : failure(code);
}

int LeaseStore::read_leases(Contents& contents) {
  Statement select;
  if (const int code = prepare("SELECT id, record FROM leases ORDER BY id", select)) return code;
  int code = SQLITE_OK;
  while ((code = sqlite3_step(select.get())) == SQLITE_ROW) {
    auto lease = decode_lease_record(column_text(select.get(), 1));
    const auto id = static_cast<LeaseId>(sqlite3_column_int64(select.get(), 0));
    if (!lease || lease->id != id || lease->devices.empty()) return SQLITE_CORRUPT;
    contents.leases.push_back(std::move(*lease));
  }
  return code == SQLITE_DONE ? SQLITE_OK : code;
}

Result<> LeaseStore::commit(std::span<const LeaseRecord* const> saved, std::span<const LeaseId> erased,
                            LeaseId next_id) {
  int code = run(begin_.get());
  const auto run_with = [&](const Statement& statement, LeaseId id) {
    sqlite3_bind_int64(statement.get(), 1, static_cast<sqlite3_int64>(id));
    if (code == SQLITE_OK) code = run(statement.get());
  };
  for (const LeaseId id : erased) run_with(erase_, id);
  for (const LeaseRecord* lease : saved) {
    const std::string json = to_json(*lease);
    sqlite3_bind_text(save_.get(), 2, json.data(), static_cast<int>(json.size()), SQLITE_STATIC);
    run_with(save_, lease->id);
  }
  if (next_id != 0) run_with(save_next_id_, next_id);
  if (code == SQLITE_OK) code = run(commit_.get());
  if (code == SQLITE_OK) return {};
  execute("ROLLBACK");
  return failure(code);
}

int LeaseStore::prepare(const char* sql, Statement& statement) {
  sqlite3_stmt* prepared = nullptr;
  const int code = sqlite3_prepare_v2(database_.get(), sql, -1, &prepared, nullptr);
  statement.reset(prepared);
  return code;
}

int LeaseStore::read_value(const char* sql, std::string& value) {
  Statement statement;
  if (const int code = prepare(sql, statement)) return code;
  const int code = sqlite3_step(statement.get());
  if (code != SQLITE_ROW) return code == SQLITE_DONE ? SQLITE_CORRUPT : code;
  value = column_text(statement.get(), 0);
  return SQLITE_OK;
}

int LeaseStore::execute(const std::string& sql) {
  return sqlite3_exec(database_.get(), sql.c_str(), nullptr, nullptr, nullptr);
}

Failure LeaseStore::failure(int code) const {
  return fail(ErrorCode::system, "cannot record leases in {}: {}; check the free space and permissions there",
              quote(path_), sqlite3_errstr(code));
}

}  // namespace berth
