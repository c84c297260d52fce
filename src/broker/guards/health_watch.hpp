#pragma once

#include <map>

#include "broker/store.hpp"
#include "devices/reader.hpp"

namespace berth {

struct Core;

/// What the broker knows of fences and drains, beyond what the scheduler's ledgers hold.
struct HealthNotes {
  /// By device id.
  std::map<std::string, StoredHealth> stored;
  /// The fences from before the host was restarted. The scheduler is not told of one until its device has
  /// failed a reading, or the first request after a reboot would be refused for a card that is well.
  std::map<DeviceSlot, std::string> fences_before_boot;
  std::map<DeviceSlot, Uid> drain_authors;
};

/// Gives devices that are new to the table the health that they had under the last broker.
void restore_health(Core& core);
[[nodiscard]] std::optional<Uid> drained_by(const Core& core, DeviceSlot slot);
/// Fences all that it touches before anything else is decided.
void fence_for(Core& core, const Fault& fault);
/// These two decide on a fence from before the host was restarted: it lifts once the device has been read
/// and the driver asks for no recovery.
void lift_old_fence(Core& core, DeviceSlot slot, const Snapshot& snapshot);
void keep_old_fence(Core& core, DeviceSlot slot);
[[nodiscard]] Result<DeviceSet> devices_named_by(const Core& core, std::string_view list);
[[nodiscard]] Result<> drain_or_resume(Core& core, const SetDevice& request, Uid by);

}  // namespace berth
