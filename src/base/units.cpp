#include "base/units.hpp"

#include <array>

#include "base/text.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;
__extension__ using Wide = unsigned __int128;

constexpr std::string_view kSizeRemedy = "write it like 8G, 7.5G or 512M";
constexpr std::string_view kDurationRemedy = "write it like 500ms, 90s, 1h30m, 2d or 01:30:00";

// Exact, unlike a double: 0.1G must mean the same bytes everywhere.
struct Decimal {
  Wide digits = 0;
  Wide divisor = 1;

  [[nodiscard]] Wide times(std::uint64_t unit) const { return digits * unit / divisor; }
};

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

// Takes a leading number off `text`. One that is far too large stays far too large, without overflowing.
std::optional<Decimal> take_decimal(std::string_view& text) {
  constexpr Wide kEnough = Wide{1} << 72U;
  Decimal number;
  size_t digit_count = 0;
  bool in_fraction = false;
  for (; !text.empty(); text.remove_prefix(1)) {
    if (text[0] == '.' && !in_fraction) {
      in_fraction = true;
      continue;
    }
    if (!is_digit(text[0])) break;
    ++digit_count;
    if (number.digits >= kEnough || number.divisor >= 1'000'000'000'000) continue;
    number.digits = number.digits * 10 + static_cast<unsigned>(text[0] - '0');
    if (in_fraction) number.divisor *= 10;
  }
  if (digit_count == 0) return std::nullopt;
  text = trim(text);
  return number;
}

std::optional<Bytes> size_unit(std::string_view text) {
  const std::string unit = lowercase(text);
  if (unit == "b") return 1;
  const size_t power = std::string_view("kmgt").find(unit[0]);
  const std::string_view suffix = std::string_view(unit).substr(1);
  if (power == std::string_view::npos) return std::nullopt;
  if (!suffix.empty() && suffix != "b" && suffix != "i" && suffix != "ib") return std::nullopt;
  return Bytes{1} << (10 * (power + 1));
}

std::optional<Duration> duration_unit(std::string_view unit) {
  if (unit == "ms") return 1ms;
  if (unit == "s" || unit == "sec" || unit == "second" || unit == "seconds") return 1s;
  if (unit == "m" || unit == "min" || unit == "minute" || unit == "minutes") return 1min;
  if (unit == "h" || unit == "hour" || unit == "hours") return 1h;
  if (unit == "d" || unit == "day" || unit == "days") return 24h;
  return std::nullopt;
}

Failure bad_size(std::string_view text, std::string_view cause, std::string_view remedy = kSizeRemedy) {
  return fail(ErrorCode::invalid, "{} is not a size: {}; {}", quote(text), cause, remedy);
}

Failure bad_duration(std::string_view text, std::string_view cause,
                     std::string_view remedy = kDurationRemedy) {
  return fail(ErrorCode::invalid, "{} is not a duration: {}; {}", quote(text), cause, remedy);
}

std::string_view why_not_a_number(std::string_view text) {
  if (text.empty()) return "it is empty";
  return text[0] == '-' ? "it is negative" : "it does not start with a number";
}

Result<Wide> clock_nanoseconds(std::string_view text) {
  // Slurm writes days before a dash, and after that the seconds may be left out.
  std::string_view clock = trim(text);
  const size_t dash = clock.find('-');
  const auto days = dash == std::string_view::npos ? 0 : to_integer<std::uint32_t>(clock.substr(0, dash));
  if (!days) return bad_duration(text, why_not_a_number(clock));
  if (dash != std::string_view::npos) clock.remove_prefix(dash + 1);
  auto fields = split(clock, ':');
  if (dash != std::string_view::npos && fields.size() == 2) fields.emplace_back("0");
  // 01:30 is ninety seconds to Slurm and ninety minutes to most people.
  if (fields.size() != 3) return bad_duration(text, "a clock time needs hours, minutes and seconds");
  const auto hours = to_integer<std::uint32_t>(fields[0]);
  const auto minutes = to_integer<std::uint32_t>(fields[1]);
  const auto seconds = to_integer<std::uint32_t>(fields[2]);
  if (!hours || !minutes || !seconds || *minutes > 59 || *seconds > 59) {
    return bad_duration(text, "a clock time is whole numbers, with minutes and seconds up to 59");
  }
  return (((Wide{*days} * 24 + *hours) * 60 + *minutes) * 60 + *seconds) * 1'000'000'000;
}

Result<Wide> summed_nanoseconds(std::string_view text) {
  const std::string lower = lowercase(trim(text));
  std::string_view rest = lower;
  Wide total = 0;
  Duration previous_unit = kForever;
  do {
    const std::string_view cause = why_not_a_number(rest);
    const auto number = take_decimal(rest);
    if (!number) return bad_duration(text, cause);
    if (rest.starts_with(',')) return bad_duration(text, "a decimal needs a point, not a comma");
    const std::string_view name = rest.substr(0, rest.find_first_of("0123456789. "));
    if (name.empty() && previous_unit != kForever) return bad_duration(text, "its last number has no unit");
    const auto unit = rest.empty() ? Duration(1s) : duration_unit(name);
    if (!unit) return bad_duration(text, formatted("{} is not a unit", quote(name)));
    if (*unit >= previous_unit) return bad_duration(text, "its units must go from large to small");
    previous_unit = *unit;
    total += number->times(static_cast<std::uint64_t>(unit->count()));
    rest = trim(rest.substr(name.size()));
  } while (!rest.empty());
  return total;
}

std::string without_trailing_zeros(std::string number) {
  if (number.find('.') == std::string::npos) return number;
  number.erase(number.find_last_not_of('0') + 1);
  if (number.back() == '.') number.pop_back();
  return number;
}

}  // namespace

Bytes part_of(Bytes whole, Share share) { return static_cast<Bytes>(Wide{whole} * share / kWholeShare); }

Share share_of(Bytes whole, Bytes part) {
  if (whole == 0) return 0;
  if (part >= whole) return kWholeShare;
  return static_cast<Share>((Wide{part + 1} * kWholeShare - 1) / whole);
}

Result<Bytes> parse_bytes(std::string_view text) {
  std::string_view rest = trim(text);
  const auto number = take_decimal(rest);
  if (!number) return bad_size(text, why_not_a_number(trim(text)));
  if (rest.starts_with(',')) return bad_size(text, "a decimal needs a point, not a comma");
  if (rest.empty() && number->times(1) >= 1000) {
    return bad_size(text, "a bare number is GiB, and no GPU has that many",
                    formatted("for MiB write {}M", printable(trim(text), 30)));
  }
  const auto unit = rest.empty() ? kGiB : size_unit(rest);
  if (!unit) return bad_size(text, formatted("{} is not a unit", quote(rest)));
  const Wide bytes = number->times(*unit);
  if (bytes > kMaxBytes) return bad_size(text, "it is over 256T");
  return static_cast<Bytes>(bytes);
}

Result<Size> parse_size(std::string_view text) {
  std::string_view rest = trim(text);
  if (const auto number = take_decimal(rest); number && rest == "%") {
    const Wide share = number->times(kWholeShare / 100);
    if (share == 0 || share > kWholeShare) {
      return bad_size(text, "a share of a GPU is above 0% and at most 100%", "write it like 50%");
    }
    return Size::of_share(static_cast<Share>(share));
  }
  const auto bytes = parse_bytes(text);
  if (!bytes) return fail(bytes.error());
  if (*bytes == 0) return bad_size(text, "it reserves nothing");
  return Size::of_bytes(*bytes);
}

Result<Duration> parse_duration(std::string_view text) {
  const bool is_clock_time = text.find(':') != std::string_view::npos;
  const auto nanoseconds = is_clock_time ? clock_nanoseconds(text) : summed_nanoseconds(text);
  if (!nanoseconds) return fail(nanoseconds.error());
  if (*nanoseconds > static_cast<Wide>(kMaxDuration.count())) return bad_duration(text, "it is over 3650d");
  return Duration(static_cast<Duration::rep>(*nanoseconds));
}

Result<Duration> parse_limit(std::string_view text) {
  if (lowercase(trim(text)) == "none") return kForever;
  return parse_duration(text);
}

std::string format_bytes(Bytes bytes) {
  if (bytes == 0) return "0G";
  auto value = static_cast<double>(bytes);
  size_t power = 0;
  for (; value >= 1023.5 && power < 4; ++power) value /= 1024;
  const int decimals = value < 10 ? 2 : (value < 100 ? 1 : 0);
  return without_trailing_zeros(formatted("{:.{}f}", value, decimals)) + "BKMGT"[power];
}

std::string format_size(Size size) {
  if (size.unit == Size::Unit::bytes) return format_bytes(size.amount);
  const double percent = static_cast<double>(size.amount) * 100 / kWholeShare;
  return without_trailing_zeros(formatted("{:.4f}", percent)) + '%';
}

std::string format_duration(Duration duration) {
  if (duration == kForever) return "none";
  if (duration < 1ms) return "0s";
  if (duration < 1s) return formatted("{}ms", duration / 1ms);
  struct Unit {
    Duration length;
    char name;
  };
  constexpr std::array<Unit, 4> kUnits{{{24h, 'd'}, {1h, 'h'}, {1min, 'm'}, {1s, 's'}}};
  size_t index = 0;
  while (duration < kUnits[index].length) ++index;
  std::string text = formatted("{}{}", duration / kUnits[index].length, kUnits[index].name);
  if (index + 1 == kUnits.size()) return text;
  const auto rest = duration % kUnits[index].length / kUnits[index + 1].length;
  return rest == 0 ? text : formatted("{}{}{}", text, rest, kUnits[index + 1].name);
}

}  // namespace berth
