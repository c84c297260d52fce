#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/units.hpp"

namespace berth {

/// One table of a TOML file, read key by key into checked values. The first problem is kept, with its line,
/// and a key that nobody asks for is a problem too. A key that is absent leaves its value alone.
class Section {
 public:
  using Reader = std::function<void(Section&)>;

  /// `path` is only for messages.
  [[nodiscard]] static Result<> read(std::string_view text, const std::string& path, const Reader& reader);

  void bytes(std::string_view key, Bytes& value);
  void duration(std::string_view key, Duration& value, Duration least, Duration most = kMaxDuration);
  /// A duration, or "none" for kForever.
  void limit(std::string_view key, Duration& value);
  void count(std::string_view key, std::uint32_t& value, std::uint32_t least, std::uint32_t most);
  void number(std::string_view key, double& value, double least, double most);
  void flag(std::string_view key, bool& value);
  void text(std::string_view key, std::string& value);
  /// Text, or a whole number as text.
  void name_or_number(std::string_view key, std::string& value);
  /// The index of the word in `words`.
  [[nodiscard]] std::optional<size_t> choice(std::string_view key, const std::vector<std::string>& words);
  void list(std::string_view key, std::vector<std::string>& values);
  void counts(std::string_view key, std::vector<std::uint32_t>& values, std::uint32_t least,
              std::uint32_t most);
  /// A program and its arguments, or one string for the shell.
  void command(std::string_view key, std::vector<std::string>& words);
  /// `[key]`
  void table(std::string_view key, const Reader& reader);
  /// Each `[[key]]`.
  void tables(std::string_view key, const Reader& reader);

  /// Its value is "none".
  [[nodiscard]] bool is_none(std::string_view key);
  [[nodiscard]] bool has(std::string_view key) const;
  /// At the key's line, or the table's if it is absent.
  void reject(std::string_view key, std::string_view problem);

  struct State;

 private:
  explicit Section(State& state) : state_(state) {}
  static void read_table(State state, const Reader& reader);

  State& state_;
};

}  // namespace berth
