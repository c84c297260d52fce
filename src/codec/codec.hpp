#pragma once

#include <map>
#include <utility>
#include <variant>
#include <vector>

#include "base/names.hpp"
#include "base/units.hpp"
#include "codec/source.hpp"

namespace berth {

// Each type that is stored, sent or printed lists its fields once, for both formats and both directions:
//
//   void fields(auto& field, Point& point) { field("x", point.x)("y", point.y); }
//
// A reader ignores unknown fields and leaves absent ones at their defaults, so fields can be added but never
// renamed. A type that is not a list of fields overloads write_value() and read_value() instead.

template <typename T, typename... Types>
concept OneOf = (std::is_same_v<T, Types> || ...);

/// A type that travels as the one string that to_string() makes and T::parse() reads.
template <typename T>
concept TextLike = requires(std::string_view text) {
  { T::parse(text) } -> std::same_as<T>;
};

/// Whether a sparse sink leaves the value out. This must hold only for values that are the field's default.
template <typename T>
bool is_blank(const T& value) {
  if constexpr (OneOf<T, bool, int, Time, std::optional<std::string>, std::vector<std::string>>)
    return value == T{};
  return false;
}

struct FieldWriter {
  Sink& sink;

  template <typename T>
  FieldWriter& operator()(std::string_view key, const T& value) {
    if (sink.is_sparse && is_blank(value)) return *this;
    sink.key(key);
    write_value(sink, value);
    return *this;
  }
  /// For a duration null means no limit, so one that was not given has to be absent.
  FieldWriter& operator()(std::string_view key, const std::optional<Duration>& value) {
    return value ? (*this)(key, *value) : *this;
  }
};

struct FieldReader {
  const Source& object;

  template <typename T>
  FieldReader& operator()(std::string_view key, T&& value) {
    if (const auto member = object.member(key); member && !read_value(*member, value))
      object.note_bad_field(key);
    return *this;
  }
};

template <typename T>
void write_value(Sink& sink, const T& value) {
  if constexpr (std::is_same_v<T, bool>) {
    sink.boolean(value);
  } else if constexpr (std::is_floating_point_v<T>) {
    sink.real(value);
  } else if constexpr (std::is_signed_v<T>) {
    sink.integer(value);
  } else if constexpr (std::is_unsigned_v<T>) {
    sink.natural(value);
  } else if constexpr (std::is_enum_v<T>) {
    if constexpr (requires { to_string(value); }) {
      if (sink.format == Format::json) return sink.text(to_string(value));
    }
    sink.natural(static_cast<std::uint64_t>(value));
  } else if constexpr (std::is_convertible_v<T, std::string_view>) {
    sink.text(value);
  } else if constexpr (TextLike<T>) {
    sink.text(to_string(value));
  } else {
    FieldWriter field{sink};
    sink.begin_object();
    // A field list serves reading too, so it cannot take a const value. The writer changes nothing.
    fields(field, const_cast<T&>(value));
    sink.end_object();
  }
}

/// An enum that a later version may add to says with `if_unknown(Enum)` what a name that is new reads as.
template <typename Enum>
bool read_enum(const Source& source, Enum& value) {
  if (const auto number = source.natural(); number && source.format() == Format::message_pack) {
    value = static_cast<Enum>(*number);
    return true;
  }
  const auto name = source.text();
  std::optional<Enum> named;
  if constexpr (NamedEnum<Enum>) named = value_named<Enum>(name.value_or(""));
  if constexpr (std::is_same_v<Enum, ErrorCode>)
    named = parse_error_code(name.value_or("")).value_or(ErrorCode::system);
  if constexpr (requires { if_unknown(value); }) named = named.value_or(if_unknown(value));
  value = named.value_or(value);
  return name && named;
}

/// False if the value has the wrong type, or is out of range.
template <typename T>
bool read_value(const Source& source, T& value) {
  const auto assign = [&](auto read) {
    if (read) value = std::move(*read);
    return read.has_value();
  };
  if constexpr (std::is_same_v<T, bool>) {
    return assign(source.boolean());
  } else if constexpr (std::is_floating_point_v<T>) {
    return assign(source.real());
  } else if constexpr (std::is_integral_v<T>) {
    const auto narrowed = [](auto number) {
      return number && std::in_range<T>(*number) ? std::optional(static_cast<T>(*number)) : std::nullopt;
    };
    return assign(narrowed(source.natural())) || assign(narrowed(source.integer()));
  } else if constexpr (std::is_enum_v<T>) {
    return read_enum(source, value);
  } else if constexpr (std::is_same_v<T, std::string>) {
    return assign(source.text());
  } else if constexpr (TextLike<T>) {
    const auto text = source.text();
    return text && assign(std::optional(T::parse(*text)));
  } else {
    FieldReader field{source};
    if (source.is_object()) fields(field, value);
    return source.is_object();
  }
}

template <typename T>
void write_value(Sink& sink, const std::optional<T>& value) {
  if (!value) return sink.null();
  write_value(sink, *value);
}

template <typename T>
bool read_value(const Source& source, std::optional<T>& value) {
  return (source.is_null() && !std::is_same_v<T, Duration>) || read_value(source, value.emplace());
}

template <typename T>
void write_value(Sink& sink, const std::vector<T>& values) {
  sink.begin_array();
  for (const T& value : values) write_value(sink, value);
  sink.end_array();
}

template <typename T>
bool read_value(const Source& source, std::vector<T>& values) {
  const auto length = source.array_length();
  values.clear();
  for (size_t index = 0; index < length.value_or(0); ++index) {
    if (!read_value(source.element(index), values.emplace_back())) return false;
  }
  return length.has_value();
}

template <typename T>
void write_value(Sink& sink, const std::map<std::string, T>& values) {
  FieldWriter field{sink};
  sink.begin_object();
  for (const auto& [key, value] : values) field(key, value);
  sink.end_object();
}

/// A message says which alternative it is by its place in the variant, so a variant is only ever added to.
template <typename... Messages>
void fields(FieldWriter& field, std::variant<Messages...>& message) {
  std::visit([&](auto& alternative) { fields(field("kind", message.index()), alternative); }, message);
}

template <typename... Messages>
void fields(FieldReader& field, std::variant<Messages...>& message) {
  size_t kind = sizeof...(Messages);
  field("kind", kind);
  if (kind >= sizeof...(Messages)) field.object.note_bad_field("kind");
  size_t place = 0;
  ((place++ == kind ? fields(field, message.template emplace<Messages>()) : void()), ...);
}

/// In JSON a duration is whole milliseconds, or null for no limit. In MessagePack it is nanoseconds.
void write_value(Sink& sink, Duration duration);
bool read_value(const Source& source, Duration& duration);
void write_value(Sink& sink, std::chrono::milliseconds duration);
bool read_value(const Source& source, std::chrono::milliseconds& duration);
void write_value(Sink& sink, Time time);
bool read_value(const Source& source, Time& time);

constexpr auto names_of(Stage /*stage*/) { return names("none", "admission", "placement"); }

void fields(auto& field, Size& size) { field("unit", size.unit)("amount", size.amount); }
void fields(auto& field, Error& error) {
  field("code", error.code)("message", error.message)("stage", error.stage)("retry_after_ms",
                                                                            error.retry_after);
}

template <typename T>
[[nodiscard]] std::string encode_as(Format format, const T& value, bool is_sparse = false) {
  const auto sink = Sink::make(format);
  sink->is_sparse = is_sparse;
  write_value(*sink, value);
  return sink->take();
}

/// Empty if the bytes are damaged, or hold something else.
template <typename T>
[[nodiscard]] std::optional<T> decode_as(Format format, std::string_view bytes, T value = {}) {
  const auto source = Source::parse(bytes, format);
  if (!source || !read_value(*source, value) || !source->bad_field().empty()) return std::nullopt;
  return value;
}

/// One line of JSON, without its newline.
template <typename T>
[[nodiscard]] std::string to_json(const T& value) {
  return encode_as(Format::json, value);
}

/// For output that no type stands for: `list` is called with a FieldWriter, like a field list.
[[nodiscard]] std::string json_object(const auto& list) {
  const auto sink = Sink::make(Format::json);
  FieldWriter field{*sink};
  sink->begin_object();
  list(field);
  sink->end_object();
  return sink->take();
}

template <typename T>
[[nodiscard]] std::string pack(const T& value) {
  return encode_as(Format::message_pack, value);
}

template <typename T>
[[nodiscard]] std::optional<T> unpack(std::string_view bytes) {
  return decode_as<T>(Format::message_pack, bytes);
}

}  // namespace berth
