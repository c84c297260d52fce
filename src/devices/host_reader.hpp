#pragma once

#include <map>

#include "devices/reader.hpp"
#include "scheduler/appetites.hpp"

namespace berth {

struct HostRequest {
  /// Each tree's `reserved` is its peak so far. Below that, shared pages need not be told apart.
  std::vector<std::pair<LeaseId, JobTree>> jobs;
  std::optional<Bytes> ram_capacity;
  KernelRoots roots;
};

/// Measures the cores and the host memory that jobs use. One thread at a time.
class HostReader {
 public:
  [[nodiscard]] HostReading read(const HostRequest& request);

 private:
  struct Totals {
    Duration ran{};
    /// By thread, since the kernel's count of a thread's waits goes when that ends.
    std::map<pid_t, Duration> waited;
  };

  std::map<LeaseId, Totals> last_;
};

}  // namespace berth
