// Writes JSON straight into a string: building a document first costs several times as much for each lease.
#include <algorithm>
#include <cmath>

#include "base/text.hpp"
#include "protocol/codec.hpp"
#include "protocol/fields.hpp"

namespace berth {
namespace {

// What a reader takes an absent field of this type to be.
template <typename T>
bool is_blank(const T& value) {
  if constexpr (wire::OneOf<T, bool, int, Time, ProcessId, HolderTraits, std::optional<BrokerPhases>,
                            std::optional<std::string>, std::vector<std::string>>)
    return value == T{};
  if constexpr (wire::OneOf<T, wire::Id, wire::Amount>) return value.value == 0;
  return false;
}

class Writer {
 public:
  /// A sparse one leaves out the fields that are blank.
  explicit Writer(bool sparse = false) : sparse_(sparse) {}
  std::string take() { return std::move(json_); }

  template <typename T>
  void operator()(std::string_view key, const T& value) {
    if (sparse_ && is_blank(value)) return;
    separate();
    json_.append("\"").append(key).append("\":");
    write(value);
  }
  // Here null means no limit, so "not given" has to be an absent key.
  void operator()(std::string_view key, const std::optional<Duration>& value) {
    if (value) (*this)(key, *value);
  }
  void unless_zero(std::string_view key, Duration value) {
    if (value >= std::chrono::milliseconds(1)) (*this)(key, value);
  }
  void size(const Terms& terms) {
    (*this)(terms.size.unit == Size::Unit::bytes ? "bytes" : "share_ppm", terms.size.amount);
  }

  template <typename Message>
  void message(const Message& message) {
    // Parsing these two is a third of what a lease costs.
    sparse_ = wire::OneOf<Message, Acquire, Granted>;
    json_ += '{';
    (*this)("v", kProtocolVersion);
    (*this)("op", Message::kOp);
    wire::fields(*this, const_cast<Message&>(message));
    json_ += "}\n";
  }

  template <typename T>
  void write(const T& value) {
    if constexpr (std::is_integral_v<T>) {
      std::array<char, 24> digits{};
      json_.append(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr);
    } else {
      json_ += '{';
      // The field lists serve reading too, so they take no const; this class changes nothing.
      wire::fields(*this, const_cast<T&>(value));
      json_ += '}';
    }
  }

 private:
  void separate() {
    if (json_.back() != '{' && json_.back() != '[') json_ += ',';
  }

  void write(bool value) { json_ += value ? "true" : "false"; }
  void write(const std::string& text) { write(std::string_view(text)); }
  // Nothing in the protocol needs a control character, so none can travel in it.
  void write(std::string_view text) {
    const auto is_plain = [](char letter) {
      return letter >= ' ' && letter <= '~' && letter != '"' && letter != '\\';
    };
    if (std::ranges::all_of(text, is_plain)) {
      json_.append(1, '"').append(text).append(1, '"');
    } else {
      json_ += quoted_text(text);
    }
  }
  void write(Duration duration) {
    if (duration == kForever) json_ += "null";
    if (duration != kForever)
      write(std::chrono::ceil<std::chrono::milliseconds>(std::max(duration, {})).count());
  }
  void write(std::chrono::milliseconds duration) { write(duration.count()); }
  void write(double number) { json_ += std::isfinite(number) ? formatted("{}", number) : "null"; }
  void write(Stage stage) { write(wire::kStageNames.at(static_cast<size_t>(stage))); }
  void write(Time time) { write(time.time_since_epoch().count()); }
  void write(ErrorCode code) { write(to_string(code)); }
  void write(Holder holder) { write(wire::kHolderNames.at(static_cast<size_t>(holder))); }
  void write(wire::Amount amount) { write(amount.value); }
  void write(wire::Id id) { write(id.value == 0 ? std::nullopt : std::optional(format_lease_id(id.value))); }
  void write(wire::Ids ids) {
    std::vector<std::string> names;
    for (const LeaseId id : ids.values) names.push_back(format_lease_id(id));
    write(names);
  }
  template <typename T>
  void write(const std::optional<T>& value) {
    if (value) write(*value);
    if (!value) json_ += "null";
  }
  template <typename T>
  void write(const std::vector<T>& values) {
    json_ += '[';
    for (const T& value : values) {
      separate();
      write(value);
    }
    json_ += ']';
  }

  std::string json_;
  bool sparse_;
};

template <typename Variant>
std::string encode_any(const Variant& any) {
  Writer writer;
  std::visit([&](const auto& message) { writer.message(message); }, any);
  return writer.take();
}

template <typename T>
std::string object_json(const T& value) {
  // A record is written for every grant.
  Writer writer(std::is_same_v<T, LeaseRecord>);
  writer.write(value);
  return writer.take();
}

}  // namespace

std::string encode(const ClientMessage& message) { return encode_any(message); }
std::string encode(const BrokerMessage& message) { return encode_any(message); }
std::string to_json(const LeaseRecord& lease) { return object_json(lease); }
std::string to_json(const Event& event) { return object_json(event); }
std::string to_json(const GateReport& gate) { return object_json(gate); }
std::string to_json(const Status& status) { return object_json(status); }
std::string to_json(const EndedLease& lease) { return object_json(lease); }

}  // namespace berth
