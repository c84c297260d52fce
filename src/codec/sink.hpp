#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace berth {

/// JSON is for the broker's protocol and for what commands print. It holds only printable text, and names its
/// enums. MessagePack is for the queue and Slurm, because arguments and environments need not be UTF-8. It
/// numbers its enums.
enum class Format : std::uint8_t { json, message_pack };

/// Builds one document from its parts, in order. Use the functions in codec.hpp, which drive it from a type's
/// field list.
class Sink {
 public:
  explicit Sink(Format its_format) : format(its_format) {}
  Sink(const Sink&) = delete;
  Sink& operator=(const Sink&) = delete;
  virtual ~Sink() = default;

  [[nodiscard]] static std::unique_ptr<Sink> make(Format format);

  virtual void begin_object() = 0;
  virtual void end_object() = 0;
  virtual void begin_array() = 0;
  virtual void end_array() = 0;
  virtual void key(std::string_view name) = 0;
  virtual void null() = 0;
  virtual void boolean(bool value) = 0;
  virtual void integer(std::int64_t value) = 0;
  virtual void natural(std::uint64_t value) = 0;
  virtual void real(double value) = 0;
  virtual void text(std::string_view value) = 0;
  [[nodiscard]] virtual std::string take() = 0;

  const Format format;
  /// Leaves out the fields whose values a reader assumes anyway, so that there is less to parse.
  bool is_sparse = false;
};

}  // namespace berth
