#pragma once

#include "devices/settings.hpp"

namespace berth {

class NvidiaDriver;

struct Discovery {
  std::vector<FoundDevice> devices;
  /// There is a GPU, but its driver failed.
  std::optional<Error> gpu_problem;
  /// Null if no driver reports faults. The same one for as long as the finder lives.
  std::shared_ptr<FaultSource> faults;
  /// A thread is stuck inside a driver.
  bool has_calls_pending = false;
};

/// Finds the machine's devices, and holds their drivers open while it or any of their readers lives. Calls
/// may never return, and that includes the destructor.
class DeviceFinder {
 public:
  [[nodiscard]] Discovery find(const DeviceSettings& settings);
  /// Empty unless find() has opened an NVIDIA driver that says it.
  [[nodiscard]] std::string nvidia_version() const;

 private:
  [[nodiscard]] Result<std::vector<FoundDevice>> find_nvidia(const KernelRoots& roots);

  std::shared_ptr<NvidiaDriver> nvidia_;
};

}  // namespace berth
