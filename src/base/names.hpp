#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <string_view>

namespace berth {

// An enum that people or scripts see has one table of names, in the order of its values:
//
//   constexpr auto names_of(Color) { return names("red", "green"); }

template <typename... Names>
[[nodiscard]] constexpr std::array<std::string_view, sizeof...(Names)> names(Names... each) {
  return {each...};
}

template <typename Enum>
concept NamedEnum = requires(Enum value) {
  names_of(value);
};

template <NamedEnum Enum>
constexpr auto kNames = names_of(Enum{});

template <NamedEnum Enum>
[[nodiscard]] constexpr std::string_view to_string(Enum value) {
  return kNames<Enum>.at(static_cast<size_t>(value));
}

/// The first value with that name.
template <NamedEnum Enum>
[[nodiscard]] constexpr std::optional<Enum> value_named(std::string_view name) {
  const auto found = std::ranges::find(kNames<Enum>, name);
  if (found == kNames<Enum>.end()) return std::nullopt;
  return static_cast<Enum>(found - kNames<Enum>.begin());
}

}  // namespace berth
