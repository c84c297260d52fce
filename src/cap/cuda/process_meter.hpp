#pragma once

#include <optional>

#include "cap/ledger_layout.hpp"

namespace berth::cap {

/// Asks NVML how much of a device this process uses.
class ProcessMeter {
 public:
  /// It loads a library, so none of the cap's locks may be held.
  void load();
  /// Empty where NVML does not say, as in a container with its own pids, on WSL2 and on unified memory.
  [[nodiscard]] std::optional<Bytes> read(const Uuid& device) const;

 private:
  std::atomic<bool> was_tried_ = false;
  void* find_device_ = nullptr;
  std::atomic<void*> list_processes_ = nullptr;
};

}  // namespace berth::cap
