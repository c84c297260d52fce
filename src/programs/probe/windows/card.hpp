#pragma once

#include "base/units.hpp"
#include "counter.hpp"

namespace berth {

/// The card that the gate guards, as Windows sees it.
class WindowsCard {
 public:
  struct Use {
    Bytes free = 0;
    /// Of the busiest 3D engine, without the WSL machine and the compositor.
    double load_percent = 0;
  };

  /// `id` is an NVIDIA UUID, or empty for the first GPU.
  explicit WindowsCard(std::string id) : id_(std::move(id)) {}

  [[nodiscard]] Result<Use> read();

 private:
  std::string id_;
  Counter engines_{R"(\GPU Engine(*)\Utilization Percentage)"};
  Counter memory_{R"(\GPU Adapter Memory(*)\Dedicated Usage)"};
};

}  // namespace berth
