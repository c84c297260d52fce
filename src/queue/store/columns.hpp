#pragma once

#include "base/text.hpp"
#include "job/fields.hpp"
#include "os/sqlite/database.hpp"

namespace berth {

/// Stores a type in one column for each entry of its field list, so that a new field needs only a migration.
template <typename T>
class Columns {
 public:
  /// `sql` with the columns in place of `{names}`, and a parameter for each in place of `{values}`.
  [[nodiscard]] static std::string in(std::string sql) {
    std::vector<std::string> names;
    T sample;
    for_each(sample, [&](std::string_view name, const auto& /*value*/) { names.emplace_back(name); });
    replace_all(sql, "{names}", join(names, ", "));
    replace_all(sql, "{values}", join(std::vector<std::string>(names.size(), "?"), ", "));
    return sql;
  }

  /// The parameters for `{values}`, followed by `others`. They refer to `whole`.
  [[nodiscard]] static std::vector<Database::Value> values(const T& whole,
                                                           std::initializer_list<Database::Value> others) {
    std::vector<Database::Value> all;
    for_each(const_cast<T&>(whole), [&]<typename Field>(std::string_view /*name*/, const Field& value) {
      if constexpr (TextLike<Field>) {
        all.emplace_back(to_string(value));
      } else {
        all.emplace_back(value);
      }
    });
    all.insert(all.end(), others);
    return all;
  }

  /// Takes the row's next columns.
  static void read(Database::Rows& rows, T& whole) {
    for_each(whole, [&]<typename Field>(std::string_view /*name*/, Field& value) {
      if constexpr (TextLike<Field>) {
        value = Field::parse(rows.bytes());
      } else if constexpr (std::is_same_v<Field, std::string>) {
        value = rows.bytes();
      } else if constexpr (std::is_integral_v<Field>) {
        value = rows.number<Field>();
      } else {
        value = rows.number_or_null<typename Field::value_type>();
      }
    });
  }

 private:
  template <typename Visit>
  struct Visitor {
    Visit visit;
    Visitor& operator()(std::string_view name, auto& value) {
      visit(name, value);
      return *this;
    }
  };
  template <typename Visit>
  static void for_each(T& whole, Visit visit) {
    Visitor<Visit> field{visit};
    fields(field, whole);
  }
};

}  // namespace berth
