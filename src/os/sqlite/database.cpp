#include "os/sqlite/database.hpp"

#include <sqlite3.h>

#include <cstdio>

#include "base/text.hpp"
#include "os/file.hpp"

namespace berth {

void Database::Close::operator()(sqlite3* database) const { sqlite3_close_v2(database); }
void Database::Close::operator()(sqlite3_stmt* statement) const { sqlite3_finalize(statement); }

Database::Database(std::string path, Wording wording) : path_(std::move(path)), wording_(wording) {
  sqlite3* opened = nullptr;
  const int code = sqlite3_open_v2(path_.c_str(), &opened,
                                   SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX, nullptr);
  database_.reset(opened);
  check(code);
  // A daemon on its way out may still have it.
  sqlite3_busy_timeout(opened, 5000);
  // Or a statement is compiled again for each new value, in case a partial index would suit that one.
  check(sqlite3_db_config(opened, SQLITE_DBCONFIG_ENABLE_QPSG, 1, nullptr));
}

StoreFailure Database::failure(std::string_view cause, bool is_damage) const {
  return StoreFailure(formatted("cannot {} {}: {}; {}", wording_.action, printable(path_), cause,
                                is_damage ? wording_.remedy_for_damage : wording_.remedy),
                      is_damage);
}

void Database::write_again() {
  std::remove((path_ + "-wal").c_str());
  run("VACUUM INTO ?", {Text{path_}});
}

void Database::report_damage(std::string_view what) const { throw failure(what, true); }

void Database::check(int code) const {
  if (code == SQLITE_OK) return;
  const int system_error = sqlite3_system_errno(database_.get());
  if (code == SQLITE_BUSY) {
    throw StoreFailure(
        formatted("cannot {} {}: another process has it open, perhaps an earlier daemon that is stopped; "
                  "continue or kill that one, which loses nothing",
                  wording_.action, printable(path_)));
  }
  // SQLITE_ERROR is a missing table or column.
  throw failure(
      code == SQLITE_IOERR && system_error != 0 ? errno_text(system_error) : sqlite3_errmsg(database_.get()),
      code == SQLITE_CORRUPT || code == SQLITE_NOTADB || code == SQLITE_ERROR);
}

size_t Database::migrate(const char* settings, std::span<const char* const> migrations) {
  // Until the format is known, closing must not fold the log into the file.
  keep_log_on_close(true);
  // With an exclusive lock the log needs no shared memory, and so works on NFS.
  execute("PRAGMA locking_mode = EXCLUSIVE");
  const size_t found = number("PRAGMA user_version").value_or(0);
  if (found > migrations.size()) return found;
  keep_log_on_close(false);
  execute(settings);
  execute("PRAGMA journal_mode = WAL");
  if (found == migrations.size()) return found;
  execute("BEGIN");
  for (const char* script : migrations.subspan(found)) execute(script);
  execute(formatted("PRAGMA user_version = {}; COMMIT", migrations.size()).c_str());
  return found;
}

Database::Rows Database::query(const char* sql, std::initializer_list<Value> values) {
  return bind(sql, values);
}

Database::Rows Database::bind(const char* sql, std::span<const Value> values) {
  auto& statement = statements_[sql];
  if (!statement) {
    sqlite3_stmt* prepared = nullptr;
    check(sqlite3_prepare_v3(database_.get(), sql, -1, SQLITE_PREPARE_PERSISTENT, &prepared, nullptr));
    statement.reset(prepared);
  }
  int place = 0;
  for (const Value& value : values) {
    ++place;
    if (const auto* number = std::get_if<std::int64_t>(&value.held)) {
      check(sqlite3_bind_int64(statement.get(), place, *number));
    } else if (const auto* real = std::get_if<double>(&value.held)) {
      check(sqlite3_bind_double(statement.get(), place, *real));
    } else if (const auto* bytes = std::get_if<std::string_view>(&value.held)) {
      check(sqlite3_bind_blob64(statement.get(), place, bytes->empty() ? "" : bytes->data(), bytes->size(),
                                SQLITE_STATIC));
    } else if (const auto* text = std::get_if<Text>(&value.held)) {
      check(sqlite3_bind_text64(statement.get(), place, text->text.empty() ? "" : text->text.data(),
                                text->text.size(), SQLITE_STATIC, SQLITE_UTF8));
    } else {
      check(sqlite3_bind_null(statement.get(), place));
    }
  }
  return {*this, statement.get()};
}

std::optional<std::uint64_t> Database::number(const char* sql, std::initializer_list<Value> values) {
  Rows rows = query(sql, values);
  return rows.next() ? rows.number_or_null<std::uint64_t>() : std::nullopt;
}

void Database::run(const char* sql, std::initializer_list<Value> values) {
  for (Rows rows = query(sql, values); rows.next();) {
  }
}

std::uint64_t Database::change(const char* sql, std::initializer_list<Value> values) {
  return change(sql, std::span(values));
}

std::uint64_t Database::change(const char* sql, std::span<const Value> values) {
  if (!has_changes()) run("BEGIN");
  for (Rows rows = bind(sql, values); rows.next();) {
  }
  return static_cast<std::uint64_t>(sqlite3_changes(database_.get()));
}

void Database::execute(const char* script) {
  check(sqlite3_exec(database_.get(), script, nullptr, nullptr, nullptr));
}

void Database::keep_log_on_close(bool keep) {
  check(sqlite3_db_config(database_.get(), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, keep ? 1 : 0, nullptr));
}

bool Database::has_changes() const { return sqlite3_get_autocommit(database_.get()) == 0; }

void Database::commit() {
  if (has_changes()) run("COMMIT");
}

void Database::roll_back() noexcept {
  if (has_changes()) sqlite3_exec(database_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
}

Database::Rows::~Rows() { sqlite3_reset(statement_); }

bool Database::Rows::next() {
  column_ = 0;
  const int code = sqlite3_step(statement_);
  if (code != SQLITE_ROW && code != SQLITE_DONE) database_.check(code);
  return code == SQLITE_ROW;
}

double Database::Rows::real() { return sqlite3_column_double(statement_, column_++); }

std::int64_t Database::Rows::integer() { return sqlite3_column_int64(statement_, column_++); }

bool Database::Rows::next_is_null() const { return sqlite3_column_type(statement_, column_) == SQLITE_NULL; }

std::optional<std::string> Database::Rows::bytes_or_null() {
  const bool is_null = next_is_null();
  std::string value = bytes();
  return is_null ? std::nullopt : std::optional(std::move(value));
}

std::string Database::Rows::bytes() {
  const auto* data = static_cast<const char*>(sqlite3_column_blob(statement_, column_));
  const auto size = static_cast<size_t>(sqlite3_column_bytes(statement_, column_++));
  return data == nullptr ? std::string() : std::string(data, size);
}

}  // namespace berth
