#include "protocol/lines.hpp"

#include <cmath>

#include "base/text.hpp"
#include "protocol/fields.hpp"

namespace berth {

namespace {

template <typename Variant>
std::string line_of(const Variant& any) {
  const auto list_fields = [&](FieldWriter& field) {
    std::visit(
        [&]<typename Message>(const Message& message) {
          // Parsing these two in full would be a third of what a lease costs.
          field.sink.is_sparse = OneOf<Message, Acquire, Granted>;
          fields(field("v", kProtocolVersion)("op", Message::kOp), const_cast<Message&>(message));
        },
        any);
  };
  return json_object(list_fields) + '\n';
}

// Returns false if no alternative has that op.
template <typename... Messages>
bool read_alternative(FieldReader& field, std::string_view op, std::variant<Messages...>& message) {
  return ((op == Messages::kOp && (fields(field, message.template emplace<Messages>()), true)) || ...);
}

template <typename Variant>
Result<Variant> message_in(std::string_view line) {
  const auto object = Source::parse(line, Format::json);
  if (!object)
    return fail(ErrorCode::invalid, "`{}` is not a JSON object; send one object a line", printable(line, 40));
  int version = 0;
  std::string op;
  FieldReader field{*object};
  field("v", version)("op", op);
  if (version != kProtocolVersion) {
    return fail(ErrorCode::invalid, "the message is of protocol version {0}, not {1}; send \"v\": {1}",
                version, kProtocolVersion);
  }
  Variant message;
  if (!read_alternative(field, op, message)) {
    if constexpr (std::is_same_v<Variant, BrokerMessage>) return Unknown{};
    return fail(ErrorCode::not_found, "this broker knows no op {}; after an upgrade, have it restarted",
                quote(op));
  }
  if (object->bad_field().empty()) return message;
  return fail(ErrorCode::invalid,
              "the field \"{}\" has the wrong type or is out of range; see the protocol's reference",
              object->bad_field());
}

template <typename Variant, typename Message>
bool read_line(const Source& source, Message& message) {
  auto any = message_in<Variant>(source.text().value_or(""));
  if (!any || !std::holds_alternative<Message>(*any)) return false;
  message = std::get<Message>(std::move(*any));
  return true;
}

}  // namespace

std::string encode(const ClientMessage& message) { return line_of(message); }
std::string encode(const BrokerMessage& message) { return line_of(message); }
Result<ClientMessage> decode_client_message(std::string_view line) { return message_in<ClientMessage>(line); }
Result<BrokerMessage> decode_broker_message(std::string_view line) { return message_in<BrokerMessage>(line); }

void write_value(Sink& sink, AsLine<Acquire> line) { sink.text(encode(line.message)); }
void write_value(Sink& sink, AsLine<Granted> line) { sink.text(encode(line.message)); }
bool read_value(const Source& source, AsLine<Acquire> line) {
  return read_line<ClientMessage>(source, line.message);
}
bool read_value(const Source& source, AsLine<Granted> line) {
  return read_line<BrokerMessage>(source, line.message);
}

std::optional<GateSample> parse_gate_sample(std::string_view line) {
  const auto sample = decode_as(Format::json, line, GateSample{NAN, NAN, NAN});
  const bool is_whole = sample && std::isfinite(sample->quns) && std::isfinite(sample->free_mib) &&
                        std::isfinite(sample->util3d);
  return is_whole ? sample : std::nullopt;
}

}  // namespace berth
