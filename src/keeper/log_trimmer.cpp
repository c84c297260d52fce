#include "keeper/log_trimmer.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "os/stream.hpp"

namespace berth {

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
  // The end is copied through memory, so it has a bound of its own.
  constexpr Bytes kMostKept = 16 * kMiB;
  struct stat about {};
  if (stat(path_.c_str(), &about) != 0) return 0;
  const auto size = static_cast<Bytes>(about.st_size);
  const Fd file(size > limit_ && S_ISREG(about.st_mode) ? open(path_.c_str(), O_RDWR | O_CLOEXEC) : -1);
  if (!file) return size;
  const Bytes head = std::min(limit_ / 4, kMostKept);
  const Bytes tail = std::min(limit_ / 2, kMostKept);
  std::string kept =
      formatted("\nberth: the middle of this log was cut out, to keep it within max_log_size, {}\n",
                format_bytes(limit_));
  lseek(file.get(), static_cast<off_t>(size - tail), SEEK_SET);
  kept += read_all(file.get(), tail).value_or("");
  auto end = static_cast<off_t>(head);
  // The second turn takes what the job wrote during the first, so that next to nothing is lost at the end.
  for (int turn = 0; turn < 2 && !kept.empty(); ++turn) {
    if (pwrite(file.get(), kept.data(), kept.size(), end) != std::ssize(kept)) return size;
    end += std::ssize(kept);
    if (turn == 0) kept = read_all(file.get(), limit_ / 8).value_or("");
  }
  std::ignore = ftruncate(file.get(), end);
  return size;
}

}  // namespace berth
