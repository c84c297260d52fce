#pragma once

#include <windows.h>

#include <vector>

#include "base/result.hpp"

namespace berth {

/// Every instance of one of the performance counters that Task Manager shows.
class Counter {
 public:
  struct Instance {
    /// In lower case, like `pid_4_luid_0x00000000_0x0000c4f1_phys_0_eng_0_engtype_3d`.
    std::string name;
    double value = 0;
  };

  /// `path` is in English, whatever the language of Windows.
  explicit Counter(const char* path) : path_(path) {}
  Counter(const Counter&) = delete;
  Counter& operator=(const Counter&) = delete;
  ~Counter() { close(); }

  /// Never empty. A rate is the average since the last call.
  [[nodiscard]] Result<std::vector<Instance>> read();

 private:
  [[nodiscard]] LONG open();
  void close();
  [[nodiscard]] Failure give_up(LONG status);

  const char* path_;
  HANDLE query_ = nullptr;
  HANDLE counter_ = nullptr;
};

}  // namespace berth
