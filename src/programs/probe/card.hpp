#pragma once

#include "devices/finder.hpp"

namespace berth {

/// berth's jobs are left out of all but `free`.
struct CardUse {
  Bytes usable = 0;
  Bytes free = 0;
  /// Something draws on it, if only an X server.
  bool has_graphics_clients = false;
  /// Of the graphics clients other than display servers. Empty if the driver cannot tell.
  std::optional<double> load_percent;
};

/// The card that the gate guards. Where that is a pool, or there is no GPU, it is the host's memory, all
/// free.
class Card {
 public:
  /// `id` is empty for the first GPU.
  Card(DeviceSettings settings, std::string id) : settings_(std::move(settings)), id_(std::move(id)) {}

  /// May never return. One thread at a time.
  [[nodiscard]] Result<CardUse> read();

 private:
  [[nodiscard]] Result<FoundDevice> find();

  DeviceSettings settings_;
  std::string id_;
  DeviceFinder finder_;
};

}  // namespace berth
