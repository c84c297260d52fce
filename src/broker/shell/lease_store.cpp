#include "broker/shell/lease_store.hpp"

#include <sys/stat.h>

#include <array>
#include <cstdio>

#include "base/text.hpp"
#include "os/file.hpp"
#include "protocol/fields.hpp"

namespace berth {

namespace {

constexpr std::array kLeaseMigrations{R"(
CREATE TABLE leases (id INTEGER PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE broker (boot_id TEXT NOT NULL, next_id INTEGER NOT NULL);
CREATE TABLE health (device TEXT PRIMARY KEY, fence TEXT, drained INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO broker VALUES ('', 1);
)"};

// These are part of format 1, although its first stores lack them.
constexpr const char* kOptionalTables =
    "CREATE TABLE IF NOT EXISTS recovering (since_new INTEGER PRIMARY KEY);"
    "CREATE TABLE IF NOT EXISTS bookings (id INTEGER PRIMARY KEY, record TEXT NOT NULL);"
    "CREATE TABLE IF NOT EXISTS drain_authors (device TEXT PRIMARY KEY, uid INTEGER) WITHOUT ROWID;"
    "CREATE TABLE IF NOT EXISTS gate (only INTEGER PRIMARY KEY, mode INTEGER, since_ns INTEGER, until_ns "
    "INTEGER);"
    "CREATE TABLE IF NOT EXISTS fences_before_boot (device TEXT PRIMARY KEY, fence TEXT NOT NULL) WITHOUT "
    "ROWID";

constexpr Database::Wording kLeaseStoreWording{"record leases in", "move the file away",
                                               "check the free space and permissions there"};

bool is_empty_file(const std::string& path) {
  struct stat file {};
  return stat(path.c_str(), &file) == 0 && file.st_size == 0;
}

}  // namespace

Result<LeaseStore> LeaseStore::open(const std::string& path, const std::string& boot_id,
                                    StoredState& contents) {
  for (LeaseStore store;;) {
    try {
      if (store.load(path, boot_id, contents)) return store;
      return fail(ErrorCode::invalid,
                  "the lease store {} was written by a newer berth; use that version, or remove the file "
                  "once no job runs",
                  quote(path));
    } catch (const StoreFailure& failure) {
      if (!failure.is_damage || contents.set_aside) return fail(ErrorCode::system, "{}", failure.what());
      contents = {.set_aside = path + ".damaged"};
      // The files are moved before they are closed, since closing would fold the log into the evidence.
      for (const char* suffix : {"", "-wal"})
        std::rename((path + suffix).c_str(), (*contents.set_aside + suffix).c_str());
    }
  }
}

bool LeaseStore::load(const std::string& path, const std::string& boot_id, StoredState& contents) {
  // SQLite would take an empty file for a new store, and delete its log.
  const bool was_cut_short = is_empty_file(path) && exists(path + "-wal");
  Database& database = database_.emplace(path, kLeaseStoreWording);
  if (was_cut_short) database.report_damage("it is empty");
  if (database.migrate("PRAGMA synchronous = OFF; PRAGMA page_size = 2048", kLeaseMigrations) >
      kLeaseMigrations.size())
    return false;
  if (auto rows = database.query("PRAGMA quick_check"); !rows.next() || rows.bytes() != "ok")
    database.report_damage("it fails SQLite's check");
  database.execute(kOptionalTables);
  const auto next_id = database.number("SELECT next_id FROM broker");
  if (!next_id) database.report_damage("it has no counter");
  contents.next_id = std::max<LeaseId>(*next_id, 1);
  if (!database.number("SELECT 1 FROM broker WHERE boot_id = ?", {Database::Text{boot_id}})) {
    for (auto rows = database.query("SELECT record FROM leases"); rows.next();) {
      if (auto lease = decode_as<LeaseRecord>(Format::json, rows.bytes()); lease && !lease->devices.empty())
        contents.ended_by_reboot.push_back(std::move(*lease));
    }
    database.change("DELETE FROM leases");
    database.change("DELETE FROM gate");
    database.change("UPDATE broker SET boot_id = ?", {Database::Text{boot_id}});
    database.change("REPLACE INTO fences_before_boot SELECT device, fence FROM health WHERE fence NOT NULL");
    database.commit();
  }
  if (contents.next_id == 1) {
    database.change("REPLACE INTO recovering VALUES (1)");
    database.commit();
  }
  contents.may_lack_leases = database.number("SELECT 1 FROM recovering").has_value();
  read_health(contents);
  read_bookings_and_gate(contents);
  read_leases(contents);
  return true;
}

void LeaseStore::read_health(StoredState& contents) {
  for (auto rows = database_->query(
           "SELECT device, fence, drained, (device, fence) IN fences_before_boot, uid FROM health "
           "LEFT JOIN drain_authors USING (device) WHERE fence NOT NULL OR drained");
       rows.next();) {
    StoredHealth& stored = contents.health[rows.bytes()];
    stored.health.fence = rows.bytes_or_null();
    stored.health.drained = rows.number<bool>();
    stored.fence_predates_boot = rows.number<bool>();
    stored.drained_by = rows.number_or_null<Uid>();
  }
}

void LeaseStore::read_bookings_and_gate(StoredState& contents) {
  for (auto rows = database_->query("SELECT record FROM bookings"); rows.next();) {
    auto booking = decode_as<BookingRecord>(Format::json, rows.bytes());
    if (!booking || booking->devices.empty()) database_->report_damage("a booking cannot be read");
    contents.bookings.push_back(std::move(*booking));
  }
  if (auto rows = database_->query("SELECT mode, since_ns, until_ns FROM gate"); rows.next())
    contents.gate = {rows.number<GateMode>(), Time(rows.number<Duration>()), Time(rows.number<Duration>())};
}

void LeaseStore::read_leases(StoredState& contents) {
  for (auto rows = database_->query("SELECT id, record FROM leases ORDER BY id"); rows.next();) {
    const auto id = rows.number<LeaseId>();
    auto lease = decode_as<LeaseRecord>(Format::json, rows.bytes());
    if (!lease || lease->id != id || lease->devices.empty())
      database_->report_damage("a lease cannot be read");
    contents.leases.push_back(std::move(*lease));
  }
}

Result<> LeaseStore::write(const std::function<void(Database&)>& changes) {
  if (!database_) return fail(ErrorCode::closed, "the broker is stopping; run the command again");
  try {
    changes(*database_);
    database_->commit();
    return {};
  } catch (const StoreFailure& failure) {
    database_->roll_back();
    return fail(ErrorCode::system, "{}", failure.what());
  }
}

Result<> LeaseStore::note_recovered() {
  return write([](Database& database) { database.change("DELETE FROM recovering"); });
}

Result<> LeaseStore::save_health(const std::string& device, const StoredHealth& stored) {
  return write([&](Database& database) {
    const Database::Text id{device};
    const auto& fence = stored.health.fence;
    if (!stored.fence_predates_boot) database.change("DELETE FROM fences_before_boot WHERE device = ?", {id});
    database.change("REPLACE INTO drain_authors VALUES (?, ?)", {id, stored.drained_by});
    database.change(
        "REPLACE INTO health VALUES (?, ?, ?)",
        {id, fence ? std::optional(Database::Text{*fence}) : std::nullopt, stored.health.drained});
  });
}

// Unlike a lease, a booking has to survive a power cut.
Result<> LeaseStore::write_and_sync(const std::function<void(Database&)>& changes) {
  return write(changes).and_then([&] {
    return write([](Database& database) {
      database.execute("PRAGMA synchronous = FULL; PRAGMA wal_checkpoint; PRAGMA synchronous = OFF");
    });
  });
}

Result<> LeaseStore::save_booking(const BookingRecord& booking) {
  return write_and_sync([&](Database& database) {
    database.change("REPLACE INTO bookings VALUES (?, ?)", {booking.id, Database::Text{to_json(booking)}});
  });
}

Result<> LeaseStore::erase_booking(LeaseId id) {
  return write([&](Database& database) { database.change("DELETE FROM bookings WHERE id = ?", {id}); });
}

Result<> LeaseStore::save_gate(const GateSwitch& gate) {
  return write([&](Database& database) {
    database.change(
        "REPLACE INTO gate VALUES (1, ?, ?, ?)",
        {gate.mode, gate.since.time_since_epoch().count(), gate.until.time_since_epoch().count()});
  });
}

Result<> LeaseStore::commit(std::span<const LeaseRecord* const> saved, std::span<const LeaseId> erased,
                            LeaseId next_id) {
  return write([&](Database& database) {
    for (const LeaseId id : erased) database.change("DELETE FROM leases WHERE id = ?", {id});
    for (const LeaseRecord* lease : saved)
      database.change("REPLACE INTO leases VALUES (?, ?)", {lease->id, Database::Text{to_json(*lease)}});
    if (next_id != 0) database.change("UPDATE broker SET next_id = ?", {next_id});
  });
}

}  // namespace berth
