#pragma once

#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "base/text.hpp"
#include "base/units.hpp"

namespace berth::slurm {

// The format of a submission's files: `name:length:value` and a newline for each field, so that any bytes
// come back as they were, which JSON cannot promise. A type takes part through `each_field(visit, value)`.
// Unknown fields are skipped, and missing ones keep their defaults.

template <typename T>
[[nodiscard]] std::string to_fields(const T& value);
template <typename T>
[[nodiscard]] bool from_fields(std::string_view text, T& value);

class FieldWriter {
 public:
  template <typename T>
  void operator()(std::string_view name, const T& value) {
    const std::string text = to_fields(value);
    written.append(formatted("{}:{}:", name, text.size())).append(text).push_back('\n');
  }
  template <typename T>
  void operator()(std::string_view name, const std::optional<T>& value) {
    if (value) (*this)(name, *value);
  }
  template <typename T>
  void operator()(std::string_view name, const std::vector<T>& values) {
    for (const T& value : values) (*this)(name, value);
  }

  std::string written;
};

class FieldReader {
 public:
  explicit FieldReader(std::string_view text);

  template <typename T>
  void operator()(std::string_view name, T& value) {
    for (const auto& [found, text] : fields_) {
      if (found == name && !from_fields(text, place_in(value))) is_whole_ = false;
    }
  }
  [[nodiscard]] bool is_whole() const { return is_whole_; }

 private:
  template <typename T>
  static T& place_in(T& value) {
    return value;
  }
  template <typename T>
  static T& place_in(std::optional<T>& value) {
    return value.emplace();
  }
  template <typename T>
  static T& place_in(std::vector<T>& values) {
    return values.emplace_back();
  }

  std::vector<std::pair<std::string_view, std::string_view>> fields_;
  bool is_whole_ = true;
};

void each_field(auto& visit, Size& size) {
  visit("unit", size.unit);
  visit("amount", size.amount);
}

template <typename T>
std::string to_fields(const T& value) {
  if constexpr (std::is_same_v<T, std::string>) {
    return value;
  } else if constexpr (std::is_same_v<T, Duration>) {
    return std::to_string(value.count());
  } else if constexpr (std::is_scalar_v<T>) {
    return std::to_string(static_cast<std::int64_t>(value));
  } else {
    FieldWriter writer;
    // One list of fields serves both ways, and the writer changes nothing.
    each_field(writer, const_cast<T&>(value));
    return std::move(writer.written);
  }
}

template <typename T>
bool from_fields(std::string_view text, T& value) {
  if constexpr (std::is_same_v<T, std::string>) {
    value = text;
    return true;
  } else if constexpr (std::is_scalar_v<T> || std::is_same_v<T, Duration>) {
    const auto number = to_integer<std::int64_t>(text);
    value = static_cast<T>(number.value_or(0));
    return number.has_value();
  } else {
    FieldReader reader(text);
    each_field(reader, value);
    return reader.is_whole();
  }
}

}  // namespace berth::slurm
