#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "codec/sink.hpp"

namespace berth {

/// One value in a parsed document. Each accessor is empty if the value has another type.
class Source {
 public:
  /// Empty unless `bytes` hold an object. MessagePack may be followed by padding.
  [[nodiscard]] static std::optional<Source> parse(std::string_view bytes, Format format);

  [[nodiscard]] Format format() const { return format_; }
  [[nodiscard]] bool is_null() const;
  [[nodiscard]] bool is_object() const;
  [[nodiscard]] std::optional<Source> member(std::string_view key) const;
  [[nodiscard]] std::optional<size_t> array_length() const;
  [[nodiscard]] Source element(size_t index) const;
  [[nodiscard]] std::optional<bool> boolean() const;
  /// An integer below zero is only an integer(), and any other only a natural().
  [[nodiscard]] std::optional<std::int64_t> integer() const;
  [[nodiscard]] std::optional<std::uint64_t> natural() const;
  [[nodiscard]] std::optional<double> real() const;
  /// Text from JSON is made safe to show, whoever wrote it.
  [[nodiscard]] std::optional<std::string> text() const;

  /// Remembers the first field of the document that could not be read, for the error message.
  void note_bad_field(std::string_view key) const;
  [[nodiscard]] const std::string& bad_field() const;

 private:
  struct Document;
  Source(std::shared_ptr<Document> document, const nlohmann::json& value, Format format)
      : document_(std::move(document)), value_(&value), format_(format) {}

  std::shared_ptr<Document> document_;
  const nlohmann::json* value_;
  Format format_;
};

}  // namespace berth
