// The time of each fake card, which the fake CUDA library hands out and the fake NVML library reports. As on
// a real card without MPS, the kernels of all contexts run one after another.
#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <optional>
#include <vector>

#include "driver_state.hpp"

namespace fake {

using Clock = std::chrono::steady_clock;

struct Turn {
  std::int64_t pid = 0;
  Clock::time_point begins;
  Clock::time_point ends;
};

/// The card's latest turns, which are locked for as long as this lives.
class CardTime {
 public:
  CardTime(size_t gpu, bool may_create)
      : file_(open((path_of("turns") + std::to_string(gpu)).c_str(),
                   O_RDWR | O_CLOEXEC | (may_create ? O_CREAT : 0), 0666)) {
    if (file_ < 0 || flock(file_, LOCK_EX) != 0) return;
    turns_.resize(kMostTurns);
    turns_.resize(std::max<ssize_t>(pread(file_, turns_.data(), kMostTurns * sizeof(Turn), 0), 0) /
                  sizeof(Turn));
  }
  CardTime(const CardTime&) = delete;
  CardTime& operator=(const CardTime&) = delete;
  ~CardTime() {
    if (file_ >= 0) close(file_);
  }

  /// This process's turn, after all that have been taken. It is empty if it cannot be recorded.
  std::optional<Turn> take_turn(Clock::duration length) {
    const auto begins = std::max(Clock::now(), turns_.empty() ? Clock::time_point() : turns_.back().ends);
    if (turns_.size() == kMostTurns) turns_.erase(turns_.begin());
    turns_.push_back({getpid(), begins, begins + length});
    if (pwrite(file_, turns_.data(), turns_.size() * sizeof(Turn), 0) < 0) return std::nullopt;
    return turns_.back();
  }

  /// By pid: the share of the last `window` that each process had.
  [[nodiscard]] std::map<std::uint32_t, std::uint32_t> percents(Clock::duration window) const {
    const auto now = Clock::now();
    std::map<std::uint32_t, Clock::duration> had;
    for (const Turn& turn : turns_) {
      const auto overlap = std::min(turn.ends, now) - std::max(turn.begins, now - window);
      if (overlap.count() > 0) had[static_cast<std::uint32_t>(turn.pid)] += overlap;
    }
    std::map<std::uint32_t, std::uint32_t> percents;
    for (const auto& [pid, time] : had)
      percents[pid] = static_cast<std::uint32_t>((100 * time + window / 2) / window);
    return percents;
  }

 private:
  static constexpr size_t kMostTurns = 128;

  int file_;
  std::vector<Turn> turns_;
};

}  // namespace fake
