#include "keeper/log_trimmer.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "os/stream.hpp"

namespace berth {
namespace {

/// The part of a log to take out, and what stands in its place.
struct Cut {
  off_t from = 0;
  off_t to = 0;
  std::string_view notice;
};

// ext4 and XFS can take whole blocks out of a file while the job's writes wait, so that none of those is
// lost.
bool cut_in_place(const Fd& file, const Cut& cut, off_t block) {
  const off_t from = cut.from - cut.from % block;
  const off_t to = cut.to - cut.to % block;
  if (from < std::ssize(cut.notice) || fallocate(file.get(), FALLOC_FL_COLLAPSE_RANGE, from, to - from) != 0)
    return false;
  std::ignore = pwrite(file.get(), cut.notice.data(), cut.notice.size(), from - std::ssize(cut.notice));
  return true;
}

// What the job writes between the last read and the truncation is lost. Each turn therefore takes what it
// wrote during the turn before, until there is nothing new.
void cut_by_copying(const Fd& file, const Cut& cut, Bytes most_in_a_turn) {
  constexpr int kMaxTurns = 8;
  lseek(file.get(), cut.to, SEEK_SET);
  off_t end = cut.from;
  std::string kept(cut.notice);
  for (int turn = 0; turn < kMaxTurns && !kept.empty(); ++turn) {
    if (pwrite(file.get(), kept.data(), kept.size(), end) != std::ssize(kept)) return;
    end += std::ssize(kept);
    kept = read_all(file.get(), most_in_a_turn).value_or("");
  }
  std::ignore = ftruncate(file.get(), end);
}

}  // namespace

void LogTrimmer::advance(Time now) {
  using namespace std::chrono_literals;
  if (now < next_look_) return;
  const Bytes size = trim();
  // A job that writes fast is looked at often.
  const bool is_fast = size > std::min(limit_, last_size_ + limit_ / 16);
  pause_ = is_fast ? 10ms : std::min<Duration>(2 * pause_, 500ms);
  last_size_ = size;
  next_look_ = now + pause_;
}

Bytes LogTrimmer::trim() const {
  // The end may be copied through memory, so it has a bound of its own.
  constexpr Bytes kMostKept = 16 * kMiB;
  struct stat about {};
  if (stat(path_.c_str(), &about) != 0) return 0;
  const auto size = static_cast<Bytes>(about.st_size);
  const Fd file(size > limit_ && S_ISREG(about.st_mode) ? open(path_.c_str(), O_RDWR | O_CLOEXEC) : -1);
  if (!file) return size;
  const Bytes head = std::min(limit_ / 4, kMostKept);
  const Bytes tail = std::min(limit_ / 2, kMostKept);
  const std::string notice =
      formatted("\nberth: the middle of this log was cut out, to keep it within max_log_size, {}\n",
                format_bytes(limit_));
  const Cut cut{static_cast<off_t>(head), static_cast<off_t>(size - tail), notice};
  if (!cut_in_place(file, cut, about.st_blksize)) cut_by_copying(file, cut, tail);
  return size;
}

}  // namespace berth
