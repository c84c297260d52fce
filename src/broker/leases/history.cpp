#include "broker/leases/history.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>

#include "base/text.hpp"
#include "os/clock.hpp"
#include "os/log.hpp"
#include "protocol/fields.hpp"

namespace berth {
namespace {

// kMaxHistory leases of an ordinary length.
constexpr size_t kMaxHistoryFileBytes = 16U << 20U;
constexpr size_t kHistoryChunkBytes = 64U << 10U;
constexpr size_t kChecksumDigits = 8;
constexpr Duration kShortestLibraryLease = std::chrono::seconds(1);

// FNV-1a.
std::uint32_t checksum(std::string_view text) {
  std::uint32_t hash = 2'166'136'261U;
  for (const char letter : text) hash = (hash ^ static_cast<unsigned char>(letter)) * 16'777'619U;
  return hash;
}

size_t size_of(const Fd& file) {
  return static_cast<size_t>(std::max<off_t>(lseek(file.get(), 0, SEEK_END), 0));
}

// Appends the JSON of a file's sound lines, the last first, until there are `limit`.
void read_backwards(const std::string& path, size_t limit, std::vector<std::string>& found) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  const auto keep = [&](std::string_view line) {
    if (line.size() <= kChecksumDigits || found.size() == limit) return;
    const std::string_view json = line.substr(kChecksumDigits + 1);
    if (to_integer<std::uint32_t>(line.substr(0, kChecksumDigits), 16) == checksum(json))
      found.emplace_back(json);
  };
  std::string rest;
  for (size_t end = file ? size_of(file) : 0; end > 0 && found.size() < limit;) {
    std::string text(std::min(end, kHistoryChunkBytes), '\0');
    end -= text.size();
    if (pread(file.get(), text.data(), text.size(), static_cast<off_t>(end)) != std::ssize(text)) return;
    if (rest.size() < kHistoryChunkBytes) text += rest;
    for (size_t newline = text.rfind('\n'); newline != std::string::npos; newline = text.rfind('\n')) {
      keep(std::string_view(text).substr(newline + 1));
      text.resize(newline);
    }
    rest = std::move(text);
  }
  keep(rest);
}

}  // namespace

void History::add(const Holding& ended, Time now) {
  const LeaseRecord& record = ended.record;
  const Duration age = now - record.started;
  if (record.parent != 0 || record.findings.size_is_unknown ||
      (record.holder == Holder::process && age < kShortestLibraryLease))
    return;
  // It ended while no broker ran, at some time after it was last seen.
  const std::int64_t ended_ms =
      wall_clock_ms(ended.is_unconfirmed ? std::max(record.findings.seen, record.started) : now);
  const std::int64_t started_ms = wall_clock_ms(record.started);
  EndedLease lease{.id = record.id,
                   .name = record.name,
                   .uid = record.terms.uid,
                   .job = job_number(record.extras),
                   .bytes = ended.record.bytes_on_each(),
                   .exclusive = record.terms.exclusive,
                   .priority = record.priority,
                   .time_limit = record.terms.time_limit,
                   .arrived_ms = wall_clock_ms(record.started - record.waited),
                   .started_ms = started_ms,
                   .ended_ms = ended_ms,
                   .peak_bytes = ended.measured_peak(),
                   .overrun = ended.has_overrun,
                   .is_partial = ended.is_unconfirmed || record.findings.peak_is_partial};
  for (const GrantedDevice& device : record.devices) lease.devices.push_back(device.id);
  const std::string json = to_json(lease);
  unwritten_ += formatted("{:08x} {}\n", checksum(json), json);
}

void History::flush() {
  if (unwritten_.empty()) return;
  const bool failed = !append(std::exchange(unwritten_, {}));
  if (failed && !is_failing_) log_line(system_failure("add to the history in " + path_).value().message);
  if (failed) file_ = Fd();
  is_failing_ = failed;
}

bool History::append(std::string lines) {
  if (file_ && size_ >= kMaxHistoryFileBytes) {
    if (std::rename(path_.c_str(), older_path_.c_str()) != 0 && errno != ENOENT) return false;
    file_ = Fd();
  }
  if (!file_) {
    file_ = Fd(open(path_.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0600));
    if (!file_) return false;
    size_ = size_of(file_);
    // The last line may have been cut short.
    if (size_ > 0) lines.insert(0, 1, '\n');
  }
  size_ += lines.size();
  return write_all(file_.get(), lines);
}

std::function<std::string()> History::reply_maker(size_t limit) const {
  return [limit, paths = std::array{path_, older_path_}] {
    std::vector<std::string> leases;
    for (const std::string& path : paths) read_backwards(path, limit, leases);
    std::ranges::reverse(leases);
    std::string line = encode(BrokerMessage(HistoryReply{}));
    return line.insert(line.rfind(']'), join(leases, ","));
  };
}

}  // namespace berth
