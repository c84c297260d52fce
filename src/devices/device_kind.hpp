#pragma once

#include <string>

#include "base/format.hpp"
#include "base/names.hpp"

namespace berth {

/// A pool is a share of host memory that stands in for a GPU. `mig` is one instance of a divided NVIDIA card.
enum class DeviceKind : std::uint8_t { unknown, nvidia, mig, amd, pool };
constexpr auto names_of(DeviceKind /*kind*/) { return names("unknown", "nvidia", "mig", "amd", "pool"); }
constexpr DeviceKind if_unknown(DeviceKind /*kind*/) { return DeviceKind::unknown; }

/// Whether CUDA runs on devices of this kind.
[[nodiscard]] constexpr bool is_nvidia(DeviceKind kind) {
  return kind == DeviceKind::nvidia || kind == DeviceKind::mig;
}

/// What `--require vendor=` is compared with.
[[nodiscard]] constexpr std::string_view vendor_of(DeviceKind kind) {
  return is_nvidia(kind) ? "nvidia" : kind == DeviceKind::pool ? "host" : to_string(kind);
}

// These two take any of the structs that describe a device.

/// What `--device` takes for it: "0", or a pool's name.
[[nodiscard]] std::string short_label(const auto& device) {
  return device.kind == DeviceKind::pool ? device.id : std::to_string(device.index);
}

/// "GPU 0", or "pool host".
[[nodiscard]] std::string label_of(const auto& device) {
  return (device.kind == DeviceKind::pool ? "pool " : "GPU ") + short_label(device);
}

}  // namespace berth
