#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/result.hpp"

namespace berth {

using Bytes = std::uint64_t;
constexpr Bytes kMiB = Bytes{1} << 20U;
constexpr Bytes kGiB = Bytes{1} << 30U;
/// Every figure from a user, client or driver is checked against this, so that sums cannot overflow.
constexpr Bytes kMaxBytes = Bytes{1} << 48U;

/// What is left of `amount`; never wraps below zero.
[[nodiscard]] constexpr Bytes less(Bytes amount, Bytes taken) { return amount > taken ? amount - taken : 0; }

/// Millionths of a whole GPU.
using Share = std::uint64_t;
constexpr Share kWholeShare = 1'000'000;

/// How much a request wants on each of its devices.
struct Size {
  enum class Unit : std::uint8_t { bytes, share };
  Unit unit = Unit::share;
  std::uint64_t amount = kWholeShare;

  [[nodiscard]] static constexpr Size of_bytes(Bytes bytes) { return {Unit::bytes, bytes}; }
  [[nodiscard]] static constexpr Size of_share(Share share) { return {Unit::share, share}; }
  bool operator==(const Size&) const = default;
};

/// `share` of `whole`, rounded down.
[[nodiscard]] Bytes part_of(Bytes whole, Share share);
/// The largest share of `whole` that `part` holds, at most all of it.
[[nodiscard]] Share share_of(Bytes whole, Bytes part);

using Duration = std::chrono::nanoseconds;
/// Monotonic. The core is told the time; it never reads a clock.
using Time = std::chrono::time_point<std::chrono::steady_clock, Duration>;
constexpr Duration kForever = Duration::max();
constexpr Duration kMaxDuration = std::chrono::days(3650);
constexpr Time kNever = Time::max();
/// Earlier than anything, yet safe to subtract from a time.
constexpr Time kLongAgo = Time(-10 * kMaxDuration);

[[nodiscard]] constexpr Time after(Time start, Duration length) {
  return length == kForever ? kNever : start + length;
}

/// `8G`, `8 GiB`, `8192M`, `7.5G`, or a bare number of GiB. Zero is allowed.
[[nodiscard]] Result<Bytes> parse_bytes(std::string_view text);
/// The same, or a percentage of a whole GPU. Zero is not allowed.
[[nodiscard]] Result<Size> parse_size(std::string_view text);
/// `500ms`, `90s`, `1h30m`, `2d`, `01:30:00`, or a bare number of seconds.
[[nodiscard]] Result<Duration> parse_duration(std::string_view text);
/// The same, or `none` for kForever.
[[nodiscard]] Result<Duration> parse_limit(std::string_view text);

/// About three significant digits, in a form that parse_bytes reads.
[[nodiscard]] std::string format_bytes(Bytes bytes);
[[nodiscard]] std::string format_size(Size size);
/// The two largest units, in a form that parse_duration reads.
[[nodiscard]] std::string format_duration(Duration duration);

}  // namespace berth
