#pragma once

#include "devices/nvml.hpp"

namespace berth {

struct NvidiaSource {
  std::shared_ptr<Nvml> nvml;
  /// A card, or a MIG instance.
  Nvml::Handle device = nullptr;
  std::string id;
  /// The card that `device` is, or is a part of.
  Nvml::Handle card = nullptr;
  /// Set if the device's memory is the host's.
  std::optional<KernelRoots> unified;
};

[[nodiscard]] std::shared_ptr<DeviceReader> make_nvidia_reader(NvidiaSource source);

}  // namespace berth
