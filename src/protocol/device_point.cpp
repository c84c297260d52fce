#include "protocol/device_point.hpp"

namespace berth {

std::optional<Memory> memory_of(const DeviceStatus& device) {
  if (!device.used_bytes || !device.foreign_bytes || !device.charged_bytes) return std::nullopt;
  const Bytes used = std::min(less(*device.used_bytes, *device.foreign_bytes), *device.charged_bytes);
  return Memory{used, *device.charged_bytes - used, *device.foreign_bytes};
}

unsigned marks_of(const DeviceStatus& device, const GateReport& gate) {
  unsigned marks = gate.enabled && gate.in_use ? DeviceMark::gate_closed : 0;
  if (device.state == DeviceState::fenced) marks |= DeviceMark::fenced;
  if (device.state == DeviceState::drained) marks |= DeviceMark::drained;
  if (device.state == DeviceState::unreachable) marks |= DeviceMark::unreachable;
  return marks;
}

}  // namespace berth
