#pragma once

#include "berth/controller.hpp"
#include "berth/lease.hpp"

namespace berth {

/// A controller that divides `lease`: each leased device, in the lease's order, becomes a budget of its
/// leased bytes and `slots` slots, in place of `settings.devices`. The lease is released when the controller
/// and its last grant are gone, or at once if this fails.
[[nodiscard]] inline Result<Controller> make_controller(Lease lease, std::uint32_t slots = 0,
                                                        ControllerSettings settings = {}) {
  if (!lease.is_held()) {
    return tl::unexpected(
        Error{ErrorCode::closed, "a lease that was released cannot be divided; reserve a new one"});
  }
  settings.devices.clear();
  for (const LeasedDevice& device : lease.devices()) {
    settings.devices.push_back({.id = device.id, .capacity_bytes = device.bytes, .slots = slots});
  }
  settings.keep_alive = std::make_shared<std::pair<Lease, std::shared_ptr<void>>>(
      std::move(lease), std::move(settings.keep_alive));
  return Controller::make(std::move(settings));
}

}  // namespace berth
