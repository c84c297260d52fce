#include "cap/cuda/devices.hpp"

#include <mutex>

namespace berth::cap {

Account* Devices::account(Device device) {
  if (device < 0 || device >= static_cast<Device>(entries_.size())) return nullptr;
  Entry& entry = entries_[device];
  if (entry.is_open) return &entry.account;
  const std::lock_guard lock(mutex_);
  if (entry.is_open) return &entry.account;
  if (state_ == State::uncapped || call("cuDeviceGetUuid", entry.uuid.data(), device) != kSuccess)
    return nullptr;
  if (state_ == State::unopened)
    state_ = ledgers_.open() && ledgers_.take_slots() ? State::capped : State::uncapped;
  if (state_ == State::uncapped) return nullptr;
  entry.account.open(ledgers_, entry.uuid);
  entry.is_open = true;
  return &entry.account;
}

Device Devices::current() {
  Device device = -1;
  return call("cuCtxGetDevice", &device) == kSuccess ? device : -1;
}

}  // namespace berth::cap
