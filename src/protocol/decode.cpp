#include <cmath>
#include <nlohmann/json.hpp>
#include <span>
#include <utility>

#include "base/text.hpp"
#include "protocol/codec.hpp"
#include "protocol/fields.hpp"

namespace berth {
namespace {

using Json = nlohmann::json;

class Reader {
 public:
  /// `bad_key` gets the name of the first field that is wrong.
  Reader(const Json& object, std::string_view& bad_key) : object_(object), bad_key_(bad_key) {}

  template <typename T>
  void operator()(std::string_view key, T&& value) {
    const auto found = object_.find(key);
    if (found != object_.end() && !read(*found, value) && bad_key_.empty()) bad_key_ = key;
  }
  void unless_zero(std::string_view key, Duration& value) { (*this)(key, value); }
  void size(Terms& terms) {
    const bool in_bytes = object_.contains("bytes");
    if (!in_bytes && !object_.contains("share_ppm")) terms.exclusive = true;
    terms.size.unit = in_bytes ? Size::Unit::bytes : Size::Unit::share;
    const std::string_view key = in_bytes ? "bytes" : "share_ppm";
    (*this)(key, terms.size.amount);
    if (terms.size.amount == 0 || terms.size.amount > (in_bytes ? kMaxBytes : kWholeShare)) bad_key_ = key;
  }

 private:
  template <typename T>
  bool read(const Json& json, T& value) {
    if constexpr (std::is_integral_v<T>) {
      if (!json.is_number_integer()) return false;
      const auto assign = [&](auto number) {
        value = static_cast<T>(number);
        return std::in_range<T>(number);
      };
      return json.is_number_unsigned() ? assign(json.get<std::uint64_t>()) : assign(json.get<std::int64_t>());
    } else {
      if (!json.is_object()) return false;
      Reader inner(json, bad_key_);
      wire::fields(inner, value);
      return true;
    }
  }
  static bool read(const Json& json, bool& value) {
    if (json.is_boolean()) value = json.get<bool>();
    return json.is_boolean();
  }
  // Whatever the other side is, its text is safe to show.
  static bool read(const Json& json, std::string& text) {
    if (json.is_string()) text = printable(json.get_ref<const std::string&>());
    return json.is_string();
  }
  bool read(const Json& json, Duration& duration) {
    std::int64_t milliseconds = 0;
    if (!json.is_null() && !read(json, milliseconds)) return false;
    if (milliseconds < 0 || milliseconds > kMaxDuration / std::chrono::milliseconds(1)) return false;
    duration = json.is_null() ? kForever : std::chrono::milliseconds(milliseconds);
    return true;
  }
  bool read(const Json& json, std::optional<Duration>& duration) { return read(json, duration.emplace()); }
  bool read(const Json& json, Time& time) {
    Duration::rep nanoseconds = 0;
    if (!read(json, nanoseconds) || Time(Duration(nanoseconds)) < kLongAgo ||
        Duration(nanoseconds) > 10 * kMaxDuration)
      return false;
    time = Time(Duration(nanoseconds));
    return true;
  }
  static bool read(const Json& json, ErrorCode& code) {
    if (json.is_string())
      code = parse_error_code(json.get_ref<const std::string&>()).value_or(ErrorCode::system);
    return json.is_string();
  }
  template <typename Enum>
  static bool read_name(const Json& json, std::span<const std::string_view> names, Enum& value) {
    const auto name =
        json.is_string() ? std::ranges::find(names, json.get_ref<const std::string&>()) : names.end();
    if (name != names.end()) value = static_cast<Enum>(name - names.begin());
    return name != names.end();
  }
  static bool read(const Json& json, Holder& holder) { return read_name(json, wire::kHolderNames, holder); }
  static bool read(const Json& json, Stage& stage) { return read_name(json, wire::kStageNames, stage); }
  static bool read(const Json& json, double& number) {
    if (json.is_number()) number = json.get<double>();
    return json.is_number();
  }
  bool read(const Json& json, std::chrono::milliseconds& duration) {
    std::uint32_t count = 0;
    const bool is_count = read(json, count);
    duration = std::chrono::milliseconds(count);
    return is_count;
  }
  bool read(const Json& json, wire::Amount& amount) {
    return read(json, amount.value) && amount.value <= kMaxBytes;
  }
  static bool read(const Json& json, wire::Id& id) {
    if (!json.is_string()) return json.is_null();
    id.value = parse_lease_id(json.get_ref<const std::string&>()).value_or(0);
    return id.value != 0;
  }
  static bool read(const Json& json, wire::Ids& ids) {
    return json.is_array() && std::all_of(json.begin(), json.end(), [&](const Json& item) {
             wire::Id id{ids.values.emplace_back()};
             return read(item, id);
           });
  }
  template <typename T>
  bool read(const Json& json, std::optional<T>& value) {
    return json.is_null() || read(json, value.emplace());
  }
  template <typename T>
  bool read(const Json& json, std::vector<T>& values) {
    return json.is_array() && std::all_of(json.begin(), json.end(), [&](const Json& item) {
             return read(item, values.emplace_back());
           });
  }

  const Json& object_;
  std::string_view& bad_key_;
};

Result<Json> parse_object(std::string_view text) {
  Json json = Json::parse(text, nullptr, false);
  if (json.is_object()) return json;
  return fail(ErrorCode::invalid, "`{}` is not a JSON object; send one object a line", printable(text, 40));
}

template <typename T>
Result<> read_fields(const Json& json, T& value) {
  std::string_view bad_key;
  Reader reader(json, bad_key);
  wire::fields(reader, value);
  if (bad_key.empty()) return {};
  return fail(ErrorCode::invalid,
              "the field \"{}\" has the wrong type or is out of range; see the protocol's reference",
              bad_key);
}

// Empty if no alternative has that op.
template <typename Variant, size_t kIndex = 0>
std::optional<Result<Variant>> read_alternative(const Json& json, std::string_view op) {
  if constexpr (kIndex == std::variant_size_v<Variant>) {
    return std::nullopt;
  } else {
    using Message = std::variant_alternative_t<kIndex, Variant>;
    if (op != Message::kOp) return read_alternative<Variant, kIndex + 1>(json, op);
    Message message;
    if (auto read = read_fields(json, message); !read) return fail(std::move(read.error()));
    return Variant(std::move(message));
  }
}

template <typename Variant>
Result<Variant> decode(std::string_view line) {
  const auto json = parse_object(line);
  if (!json) return fail(json.error());
  std::string_view bad_key;
  int version = 0;
  std::string op;
  Reader reader(*json, bad_key);
  reader("v", version);
  reader("op", op);
  if (version != kProtocolVersion) {
    return fail(ErrorCode::invalid,
                "the message is of protocol version {}, not {}; send \"v\": {}, or after an upgrade run "
                "`berth broker stop`",
                version, kProtocolVersion, kProtocolVersion);
  }
  if (auto message = read_alternative<Variant>(*json, op)) return std::move(*message);
  if constexpr (std::is_same_v<Variant, BrokerMessage>) return Unknown{};
  return fail(ErrorCode::invalid, "this broker knows no op {}; after an upgrade, run `berth broker stop`",
              quote(op));
}

}  // namespace

Result<ClientMessage> decode_client_message(std::string_view line) { return decode<ClientMessage>(line); }

Result<BrokerMessage> decode_broker_message(std::string_view line) { return decode<BrokerMessage>(line); }

std::optional<GateSample> parse_gate_sample(std::string_view line) {
  GateSample sample{NAN, NAN, NAN};
  const auto json = parse_object(line);
  if (!json || !read_fields(*json, sample)) return std::nullopt;
  if (!std::isfinite(sample.quns) || !std::isfinite(sample.free_mib) || !std::isfinite(sample.util3d))
    return std::nullopt;
  return sample;
}

std::optional<ErrorCode> decode_job_result(std::string_view json) {
  const auto object = parse_object(json);
  std::string_view bad_key;
  std::string code;
  if (object) Reader(*object, bad_key)("code", code);
  return parse_error_code(code);
}

Result<LeaseRecord> decode_lease_record(std::string_view json) {
  const auto object = parse_object(json);
  if (!object) return fail(object.error());
  LeaseRecord lease;
  if (auto read = read_fields(*object, lease); !read) return fail(std::move(read.error()));
  return lease;
}

}  // namespace berth
