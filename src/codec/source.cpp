#include "codec/source.hpp"

#include <nlohmann/json.hpp>

#include "base/text.hpp"

namespace berth {

namespace {

/// Reads MessagePack only to see how deep it goes. The library's reader calls itself for each level.
class DepthCheck {
 public:
  static bool null() { return true; }
  static bool boolean(bool /*value*/) { return true; }
  static bool number_integer(std::int64_t /*value*/) { return true; }
  static bool number_unsigned(std::uint64_t /*value*/) { return true; }
  static bool number_float(double /*value*/, const std::string& /*text*/) { return true; }
  static bool string(std::string& /*value*/) { return true; }
  static bool binary(nlohmann::json::binary_t& /*value*/) { return true; }
  static bool key(std::string& /*name*/) { return true; }
  static bool parse_error(size_t /*at*/, const std::string& /*token*/,
                          const nlohmann::json::exception& /*why*/) {
    return false;
  }
  bool start_object(size_t /*size*/) { return ++depth_ <= kMaxDepth; }
  bool end_object() { return --depth_ >= 0; }
  bool start_array(size_t size) { return start_object(size); }
  bool end_array() { return end_object(); }

 private:
  static constexpr int kMaxDepth = 32;
  int depth_ = 0;
};

}  // namespace

struct Source::Document {
  nlohmann::json root;
  std::string bad_field;
};

std::optional<Source> Source::parse(std::string_view bytes, Format format) {
  using Json = nlohmann::json;
  if (DepthCheck check;
      format == Format::message_pack && !Json::sax_parse(bytes, &check, Json::input_format_t::msgpack, false))
    return std::nullopt;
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
