#pragma once

#include <concepts>
#include <initializer_list>
#include <memory>
#include <span>
#include <stdexcept>
#include <unordered_map>
#include <variant>

#include "base/result.hpp"

struct sqlite3;
struct sqlite3_stmt;

namespace berth {

/// The store could not be read or written. Whatever was not committed has to be rolled back.
struct StoreFailure : std::runtime_error {
  explicit StoreFailure(const std::string& message, bool means_damage = false)
      : std::runtime_error(message), is_damage(means_damage) {}
  /// The file's content is wrong, so trying again will not help.
  bool is_damage;
};

/// One SQLite file. A failure throws StoreFailure, since whoever catches it undoes the whole transaction.
class Database {
 public:
  /// The parts of a failure's message that depend on the store.
  struct Wording {
    /// It follows "cannot", and is followed by the path.
    std::string_view action;
    std::string_view remedy_for_damage;
    std::string_view remedy;
  };
  /// Marks a parameter as TEXT. Other strings are BLOBs, since they need not be UTF-8.
  struct Text {
    std::string_view text;
  };
  /// A statement's parameter. It must outlive the statement's rows.
  struct Value {
    template <typename Number>
    requires std::is_integral_v<Number> || std::is_enum_v<Number> Value(Number number)
        : held(static_cast<std::int64_t>(number)) {}
    Value(std::floating_point auto number) : held(static_cast<double>(number)) {}
    Value(std::string_view bytes) : held(bytes) {}
    Value(Text text) : held(text) {}
    Value(const std::string& bytes) : held(std::string_view(bytes)) {}
    template <typename T>
    Value(const std::optional<T>& value) {
      if (value) held = Value(*value).held;
    }

    std::variant<std::monostate, std::int64_t, double, std::string_view, Text> held;
  };

  class Rows {
   public:
    Rows(const Database& database, sqlite3_stmt* statement) : database_(database), statement_(statement) {}
    Rows(const Rows&) = delete;
    Rows& operator=(const Rows&) = delete;
    ~Rows();

    [[nodiscard]] bool next();
    /// Each of these takes the row's next column.
    template <typename Number>
    [[nodiscard]] Number number() {
      if constexpr (std::is_floating_point_v<Number>) return real();
      return static_cast<Number>(integer());
    }
    template <typename Number>
    [[nodiscard]] std::optional<Number> number_or_null() {
      const bool is_null = next_is_null();
      const auto value = number<Number>();
      return is_null ? std::nullopt : std::optional(value);
    }
    [[nodiscard]] std::string bytes();
    [[nodiscard]] std::optional<std::string> bytes_or_null();

   private:
    [[nodiscard]] std::int64_t integer();
    [[nodiscard]] double real();
    [[nodiscard]] bool next_is_null() const;

    const Database& database_;
    sqlite3_stmt* statement_;
    int column_ = 0;
  };

  Database(std::string path, Wording wording);

  /// Locks the file, runs `settings`, and brings the file up to date. Script N of `migrations` makes format
  /// N + 1 out of format N, and a new file has format 0. Returns the format that the file had; if that is a
  /// newer one, the file is left untouched.
  [[nodiscard]] size_t migrate(const char* settings, std::span<const char* const> migrations);
  /// Writes all that is committed to a new file with the name that this one had. Only a file that was removed
  /// needs that.
  void write_again();
  /// Throws, for damage that SQLite itself cannot see.
  [[noreturn]] void report_damage(std::string_view what) const;

  /// `sql` must be a literal: it is compiled once.
  [[nodiscard]] Rows query(const char* sql, std::initializer_list<Value> values = {});
  /// The first column of the first row, unless that is null or there is none.
  [[nodiscard]] std::optional<std::uint64_t> number(const char* sql,
                                                    std::initializer_list<Value> values = {});
  /// Opens a transaction if none is open. Returns how many rows it changed.
  std::uint64_t change(const char* sql, std::initializer_list<Value> values = {});
  std::uint64_t change(const char* sql, std::span<const Value> values);
  /// Several statements, outside any transaction.
  void execute(const char* script);

  [[nodiscard]] bool has_changes() const;

  void commit();
  void roll_back() noexcept;

 private:
  struct Close {
    void operator()(sqlite3* database) const;
    void operator()(sqlite3_stmt* statement) const;
  };
  void check(int code) const;
  void keep_log_on_close(bool keep);
  [[nodiscard]] StoreFailure failure(std::string_view cause, bool is_damage) const;
  [[nodiscard]] Rows bind(const char* sql, std::span<const Value> values);
  void run(const char* sql, std::initializer_list<Value> values = {});

  std::string path_;
  Wording wording_;
  std::unique_ptr<sqlite3, Close> database_;
  std::unordered_map<const char*, std::unique_ptr<sqlite3_stmt, Close>> statements_;
};

}  // namespace berth
