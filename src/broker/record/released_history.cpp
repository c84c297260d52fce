#include "broker/record/released_history.hpp"

#include "base/text.hpp"
#include "broker/leases/ended_lease.hpp"
#include "protocol/fields.hpp"

namespace berth {
namespace {

// The release began a new file at 16 MiB.
constexpr size_t kMaxReleasedFileBytes = 64U << 20U;
constexpr size_t kChecksumDigits = 8;

// FNV-1a.
std::uint32_t checksum(std::string_view text) {
  std::uint32_t hash = 2'166'136'261U;
  for (const char letter : text) hash = (hash ^ static_cast<unsigned char>(letter)) * 16'777'619U;
  return hash;
}

}  // namespace

bool read_released_history(const std::string& path, const std::function<void(EndedLease)>& take) {
  const auto text = read_file(path, kMaxReleasedFileBytes);
  if (!text) return false;
  for (const std::string_view line : split(*text, '\n')) {
    if (line.size() <= kChecksumDigits) continue;
    const std::string_view json = line.substr(kChecksumDigits + 1);
    if (to_integer<std::uint32_t>(line.substr(0, kChecksumDigits), 16) != checksum(json)) continue;
    auto lease = decode_as<EndedLease>(Format::json, json);
    if (!lease) continue;
    lease->reserved_byte_seconds =
        static_cast<double>(lease->bytes * lease->devices.size()) * seconds_held(*lease);
    take(std::move(*lease));
  }
  return true;
}

}  // namespace berth
