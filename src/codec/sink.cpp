#include "codec/sink.hpp"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

#include "base/format.hpp"
#include "base/text.hpp"

namespace berth {

namespace {

// Writes straight into a string, because building a document first costs several times as much for each
// lease.
class JsonSink final : public Sink {
 public:
  JsonSink() : Sink(Format::json) {}

  void begin_object() override { append("{"); }
  void end_object() override { json_ += '}'; }
  void begin_array() override { append("["); }
  void end_array() override { json_ += ']'; }
  void key(std::string_view name) override {
    text(name);
    json_ += ':';
  }
  void null() override { append("null"); }
  void boolean(bool value) override { append(value ? "true" : "false"); }
  void integer(std::int64_t value) override { append(std::to_string(value)); }
  void natural(std::uint64_t value) override { append(std::to_string(value)); }
  void real(double value) override { append(std::isfinite(value) ? formatted("{}", value) : "null"); }
  void text(std::string_view value) override {
    const auto is_plain = [](char letter) {
      return letter >= ' ' && letter <= '~' && letter != '"' && letter != '\\';
    };
    if (!std::ranges::all_of(value, is_plain)) return append(quoted_text(value));
    append("\"");
    json_.append(value).push_back('"');
  }
  std::string take() override { return std::move(json_); }

 private:
  void append(std::string_view token) {
    if (!json_.empty() && json_.back() != '{' && json_.back() != '[' && json_.back() != ':') json_ += ',';
    json_ += token;
  }

  std::string json_;
};

class MessagePackSink final : public Sink {
 public:
  MessagePackSink() : Sink(Format::message_pack) {}

  void begin_object() override { open_.push_back(&add(Json::object())); }
  void end_object() override { open_.pop_back(); }
  void begin_array() override { open_.push_back(&add(Json::array())); }
  void end_array() override { open_.pop_back(); }
  void key(std::string_view name) override { key_ = name; }
  // A field with no value is left out, and its reader leaves it at its default.
  void null() override {}
  void boolean(bool value) override { add(value); }
  void integer(std::int64_t value) override { add(value); }
  void natural(std::uint64_t value) override { add(value); }
  void real(double value) override { add(value); }
  void text(std::string_view value) override {
    add(Json::binary(std::vector<std::uint8_t>(value.begin(), value.end())));
  }
  std::string take() override {
    std::string bytes;
    Json::to_msgpack(root_, bytes);
    return bytes;
  }

 private:
  using Json = nlohmann::json;

  Json& add(Json value) {
    if (open_.empty()) return root_ = std::move(value);
    Json& container = *open_.back();
    return container.is_array() ? container.emplace_back(std::move(value))
                                : container[key_] = std::move(value);
  }

  Json root_;
  std::vector<Json*> open_;
  std::string key_;
};

}  // namespace

std::unique_ptr<Sink> Sink::make(Format format) {
  if (format == Format::json) return std::make_unique<JsonSink>();
  return std::make_unique<MessagePackSink>();
}

}  // namespace berth
