#include "codec/source.hpp"

#include <nlohmann/json.hpp>

#include "base/text.hpp"

namespace berth {

struct Source::Document {
  nlohmann::json root;
  std::string bad_field;
};

std::optional<Source> Source::parse(std::string_view bytes, Format format) {
  using Json = nlohmann::json;
  const auto document = std::make_shared<Document>(Document{
      format == Format::json ? Json::parse(bytes, nullptr, false) : Json::from_msgpack(bytes, false, false)});
  if (!document->root.is_object()) return std::nullopt;
  return Source(document, document->root, format);
}

bool Source::is_null() const { return value_->is_null(); }
bool Source::is_object() const { return value_->is_object(); }

std::optional<Source> Source::member(std::string_view key) const {
  const auto found = value_->find(key);
  return found == value_->end() ? std::nullopt : std::optional(Source(document_, *found, format_));
}

std::optional<size_t> Source::array_length() const {
  return value_->is_array() ? std::optional(value_->size()) : std::nullopt;
}

Source Source::element(size_t index) const { return {document_, (*value_)[index], format_}; }

std::optional<bool> Source::boolean() const {
  return value_->is_boolean() ? std::optional(value_->get<bool>()) : std::nullopt;
}

std::optional<std::int64_t> Source::integer() const {
  return value_->is_number_integer() && !value_->is_number_unsigned()
             ? std::optional(value_->get<std::int64_t>())
             : std::nullopt;
}

std::optional<std::uint64_t> Source::natural() const {
  return value_->is_number_unsigned() ? std::optional(value_->get<std::uint64_t>()) : std::nullopt;
}

std::optional<double> Source::real() const {
  return value_->is_number() ? std::optional(value_->get<double>()) : std::nullopt;
}

std::optional<std::string> Source::text() const {
  if (value_->is_binary()) return std::string(value_->get_binary().begin(), value_->get_binary().end());
  if (!value_->is_string()) return std::nullopt;
  return printable(value_->get_ref<const std::string&>());
}

void Source::note_bad_field(std::string_view key) const {
  if (document_->bad_field.empty()) document_->bad_field = key;
}

const std::string& Source::bad_field() const { return document_->bad_field; }

}  // namespace berth
