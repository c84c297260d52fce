#pragma once

#include <condition_variable>
#include <map>
#include <mutex>

#include "devices/nvml.hpp"

namespace berth {

/// Xid and ECC events from the cards that it was told to watch.
class NvidiaFaults final : public FaultSource {
 public:
  /// One of the devices that a card is: itself, or a MIG instance.
  struct Part {
    std::string id;
    std::uint32_t gpu_instance = Nvml::kNoInstance;
  };

  /// Null if the driver has no events.
  [[nodiscard]] static std::shared_ptr<NvidiaFaults> open(std::shared_ptr<Nvml> nvml);
  NvidiaFaults(std::shared_ptr<Nvml> nvml, Nvml::EventSet events) : nvml_(std::move(nvml)), events_(events) {}
  ~NvidiaFaults() override;

  /// From any thread, also during a wait. A card that offers no events is left out.
  void watch(Nvml::Handle card, std::vector<Part> parts);
  [[nodiscard]] Result<std::optional<Fault>> wait(Duration timeout) override;

 private:
  [[nodiscard]] std::vector<std::string> devices_hit_by(const Nvml::Event& event);

  std::shared_ptr<Nvml> nvml_;
  Nvml::EventSet events_;
  /// Never held during a driver call.
  std::mutex mutex_;
  std::condition_variable registered_;
  bool has_registered_ = false;
  std::map<Nvml::Handle, std::vector<Part>> cards_;
};

}  // namespace berth
