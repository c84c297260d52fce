#pragma once

#include <cstdint>
#include <string_view>

namespace berth {

/// FNV-1a over a list of strings. Unlike std::hash it is the same in every build, so it can be stored.
class StableHash {
 public:
  StableHash& add(std::string_view text) {
    for (const char letter : text) mix(static_cast<unsigned char>(letter));
    mix(text.size());
    return *this;
  }
  [[nodiscard]] std::uint64_t value() const { return value_; }

 private:
  void mix(std::uint64_t word) { value_ = (value_ ^ word) * 0x100000001B3U; }

  std::uint64_t value_ = 0xCBF29CE484222325U;
};

}  // namespace berth
