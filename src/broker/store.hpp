#pragma once

#include <map>
#include <span>

#include "berth/health.hpp"
#include "protocol/messages.hpp"

namespace berth {

struct StoredHealth {
  DeviceHealth health;
  /// The host has been restarted since the device was fenced, which may have cured it.
  bool fence_predates_boot = false;
  std::optional<Uid> drained_by;
};

/// How the gate has been switched by hand.
struct GateSwitch {
  GateMode mode = GateMode::automatic;
  Time since;
  Time until = kNever;
};

/// What a broker finds in its store when it starts.
struct StoredState {
  /// Those of this boot.
  std::vector<LeaseRecord> leases;
  LeaseId next_id = 1;
  /// The devices that are fenced or drained, by id. These do outlive a boot.
  std::map<std::string, StoredHealth> health;
  /// If the store was damaged: where it was moved to. It is then empty, but leases may be held.
  std::optional<std::string> set_aside;

  /// It is new, so if any leases are held, the store that had them was lost. This stays set, through
  /// restarts, until note_recovered().
  bool may_lack_leases = false;
  /// Bookings outlive a boot, and the switch does not.
  std::vector<BookingRecord> bookings;
  GateSwitch gate;
  /// The leases that were held when the last boot ended. They are given only once.
  std::vector<LeaseRecord> ended_by_reboot;
};

/// What outlives a broker. The core has to know whether a write succeeded, since it grants nothing that is
/// not stored.
class Store {
 public:
  Store() = default;
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;
  Store(Store&&) = default;
  Store& operator=(Store&&) = default;
  virtual ~Store() = default;

  [[nodiscard]] virtual Result<> save_health(const std::string& device, const StoredHealth& stored) = 0;
  [[nodiscard]] virtual Result<> save_booking(const BookingRecord& booking) = 0;
  [[nodiscard]] virtual Result<> erase_booking(LeaseId id) = 0;
  [[nodiscard]] virtual Result<> save_gate(const GateSwitch& gate) = 0;
  [[nodiscard]] virtual Result<> note_recovered() = 0;
  /// All or nothing. `next_id` is stored unless it is zero.
  [[nodiscard]] virtual Result<> commit(std::span<const LeaseRecord* const> saved,
                                        std::span<const LeaseId> erased, LeaseId next_id) = 0;
};

}  // namespace berth
