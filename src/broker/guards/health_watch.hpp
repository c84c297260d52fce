#pragma once

#include "broker/guards/event_bus.hpp"
#include "broker/waiting/waiting_room.hpp"

namespace berth {

/// Fences devices on faults, drains and resumes them on request, and keeps both across restarts.
class HealthWatch {
 public:
  HealthWatch(const Config& config, const DeviceTable& devices, LeaseTable& leases, WaitingRoom& room,
              EventBus& events, std::map<std::string, StoredHealth> stored)
      : config_(config),
        devices_(devices),
        leases_(leases),
        room_(room),
        events_(events),
        stored_(std::move(stored)) {}

  /// Gives devices that are new to the table the health that they had under the last broker.
  void adopt_new_devices();
  /// Fences all that it touches before anything else is decided.
  void on_fault(const Fault& fault);
  void on_failed_wait(const Error& error);
  /// These two decide on a fence from before the host was restarted: it lifts once the device has been read
  /// and the driver asks for no recovery.
  void on_reading(DeviceSlot slot, const Snapshot& snapshot);
  void on_unreachable(DeviceSlot slot);
  [[nodiscard]] Result<> change(const SetDevice& request, Uid by);
  [[nodiscard]] Result<DeviceSet> named_by(std::string_view list) const;
  [[nodiscard]] std::optional<Uid> drained_by(DeviceSlot slot) const;

 private:
  [[nodiscard]] DeviceHealth health_of(DeviceSlot slot) const;
  [[nodiscard]] bool calls_for_a_fence(const Fault& fault) const;
  [[nodiscard]] Result<> set(DeviceSlot slot, const DeviceHealth& health, EventKind kind,
                             std::string_view what);

  const Config& config_;
  const DeviceTable& devices_;
  LeaseTable& leases_;
  WaitingRoom& room_;
  EventBus& events_;
  /// By device id.
  std::map<std::string, StoredHealth> stored_;
  /// The fences from before the host was restarted. The scheduler is not told of one until its device has
  /// failed a reading, or the first request after a reboot would be refused for a card that is well.
  std::map<DeviceSlot, std::string> fences_before_boot_;
  std::map<DeviceSlot, Uid> drain_authors_;
};

}  // namespace berth
