#pragma once

#include <future>

#include "devices/nvidia_faults.hpp"

namespace berth {

/// Finds NVIDIA cards. Each is attached on a thread of its own, so that one that hangs costs the others at
/// most kDriverTimeout, once.
class NvidiaDriver {
 public:
  explicit NvidiaDriver(std::shared_ptr<Nvml> nvml, KernelRoots roots = {})
      : nvml_(std::move(nvml)), faults_(NvidiaFaults::open(nvml_)), roots_(std::move(roots)) {}

  /// Call it again to retry the cards that failed; the others keep their readers.
  [[nodiscard]] Result<std::vector<FoundDevice>> list();
  /// A card's thread is still inside the driver.
  [[nodiscard]] bool is_attaching() const;
  /// Empty if the driver does not say.
  [[nodiscard]] std::string version() const { return nvml_->driver_version().value_or(""); }
  /// Null if the driver has no events.
  [[nodiscard]] std::shared_ptr<FaultSource> faults() const { return faults_; }

  struct Card {
    /// The card, or its MIG instances. Never empty.
    std::vector<FoundDevice> devices;
    std::optional<std::array<std::uint32_t, 3>> pci_address;
    bool can_suspend = false;
  };

 private:
  std::shared_ptr<Nvml> nvml_;
  std::shared_ptr<NvidiaFaults> faults_;
  KernelRoots roots_;
  std::vector<std::shared_future<Card>> cards_;
};

}  // namespace berth
