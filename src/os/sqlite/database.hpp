#pragma once

#include <initializer_list>
#include <memory>
#include <stdexcept>
#include <unordered_map>
#include <variant>

#include "base/result.hpp"

struct sqlite3;
struct sqlite3_stmt;

namespace berth {

/// The store could not be read or written. Whatever was not committed has to be rolled back.
struct StoreFailure : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// One SQLite file. A failure throws StoreFailure, since whoever catches it undoes the whole transaction.
class Database {
 public:
  /// A statement's parameter. It must outlive the statement's rows.
  struct Value {
    template <typename Number>
    requires std::is_integral_v<Number> || std::is_enum_v<Number> Value(Number number)
        : held(static_cast<std::int64_t>(number)) {}
    Value(std::string_view bytes) : held(bytes) {}
    Value(const std::string& bytes) : held(std::string_view(bytes)) {}
    template <typename T>
    Value(const std::optional<T>& value) {
      if (value) held = Value(*value).held;
    }

    std::variant<std::monostate, std::int64_t, std::string_view> held;
  };

  class Rows {
   public:
    Rows(const Database& database, sqlite3_stmt* statement) : database_(database), statement_(statement) {}
    Rows(const Rows&) = delete;
    Rows& operator=(const Rows&) = delete;
    Rows(Rows&&) = delete;
    Rows& operator=(Rows&&) = delete;
    ~Rows();

    [[nodiscard]] bool next();
    /// Each of these takes the row's next column.
    template <typename Number>
    [[nodiscard]] Number number() {
      return static_cast<Number>(integer());
    }
    template <typename Number>
    [[nodiscard]] std::optional<Number> number_or_null() {
      const bool is_null = next_is_null();
      const auto value = number<Number>();
      return is_null ? std::nullopt : std::optional(value);
    }
    [[nodiscard]] std::string bytes();

   private:
    [[nodiscard]] std::int64_t integer();
    [[nodiscard]] bool next_is_null() const;

    const Database& database_;
    sqlite3_stmt* statement_;
    int column_ = 0;
  };

  explicit Database(std::string path);

  /// `sql` must be a literal: it is compiled once.
  [[nodiscard]] Rows query(const char* sql, std::initializer_list<Value> values = {});
  /// The first column of the first row, unless that is null or there is none.
  [[nodiscard]] std::optional<std::uint64_t> number(const char* sql,
                                                    std::initializer_list<Value> values = {});
  /// Opens a transaction if none is open. Returns how many rows it changed.
  std::uint64_t change(const char* sql, std::initializer_list<Value> values = {});
  /// Several statements, outside any transaction.
  void execute(const char* script);

  void keep_log_on_close(bool keep);

  [[nodiscard]] bool has_changes() const;
  /// They are on the disk when this returns.
  void commit();
  void roll_back() noexcept;

 private:
  struct Close {
    void operator()(sqlite3* database) const;
    void operator()(sqlite3_stmt* statement) const;
  };
  void check(int code) const;
  void run(const char* sql, std::initializer_list<Value> values = {});

  std::string path_;
  std::unique_ptr<sqlite3, Close> database_;
  std::unordered_map<const char*, std::unique_ptr<sqlite3_stmt, Close>> statements_;
};

}  // namespace berth
