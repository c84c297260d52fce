#pragma once

#include "os/file.hpp"

namespace berth {

/// Keeps a job's log within max_log_size, by cutting out its middle from time to time. The job writes to the
/// file itself and not through a pipe, since it has to outlive its keeper.
class LogTrimmer {
 public:
  LogTrimmer(std::string path, Bytes limit) : path_(std::move(path)), limit_(limit) {}

  [[nodiscard]] Time next_deadline() const { return next_look_; }
  void advance(Time now);
  /// Returns the log's size before any cut.
  Bytes trim() const;

 private:
  std::string path_;
  Bytes limit_;
  Time next_look_ = kLongAgo;
  Duration pause_ = std::chrono::milliseconds(10);
  Bytes last_size_ = 0;
};

}  // namespace berth
