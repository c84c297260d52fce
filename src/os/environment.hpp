#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace berth {

/// Empty and unset are the same here.
[[nodiscard]] std::optional<std::string> setting(const char* variable);

struct Variable {
  std::string name;
  /// Empty to unset it.
  std::optional<std::string> value;
};
using Variables = std::vector<Variable>;

/// Variables for a child, kept apart from this process's own.
class Environment {
 public:
  Environment() = default;
  explicit Environment(std::vector<std::string> entries) : entries_(std::move(entries)) {}
  [[nodiscard]] static Environment inherited();

  [[nodiscard]] std::optional<std::string> get(std::string_view name) const;
  /// The value that a search path such as PATH would have with this folder in front.
  [[nodiscard]] Variable with_first(std::string name, const std::string& folder) const {
    const std::string rest = get(name).value_or("");
    return {std::move(name), rest.empty() ? folder : folder + ':' + rest};
  }
  void set(std::string_view name, std::string_view value);
  void unset(std::string_view name);
  void apply(const Variables& variables);

  /// NAME=value each.
  [[nodiscard]] std::vector<std::string>& entries() { return entries_; }
  [[nodiscard]] const std::vector<std::string>& entries() const { return entries_; }

 private:
  std::vector<std::string> entries_;
};

/// For exec: valid while `strings` is, and ends with a null.
[[nodiscard]] std::vector<char*> pointers_to(const std::vector<std::string>& strings);

}  // namespace berth
