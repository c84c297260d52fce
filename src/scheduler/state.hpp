#pragma once

#include <map>
#include <span>
#include <unordered_map>

#include "scheduler/protection.hpp"
#include "scheduler/quota.hpp"
#include "scheduler/shortage.hpp"
#include "scheduler/wait_queue.hpp"

namespace berth {

enum class Placement : std::uint8_t { spread, pack };

/// As `max_overtakes`: passes are not even counted, and nobody is ever protected.
constexpr std::uint32_t kAnyOvertakes = UINT32_MAX;

struct SchedulerPolicy {
  /// Zero is strict order on each device.
  std::uint32_t max_overtakes = 4;
  Duration protect_horizon = std::chrono::hours(12);
  Placement placement = Placement::spread;
};

/// All that the scheduler knows. Scheduler changes it as events come, and each of the classes that decide
/// something is a short-lived view of it.
struct SchedulerState {
  static constexpr DeviceSlot kNoDevice = kMaxDevices;
  using Leases = std::unordered_map<LeaseId, PlacedLease>;

  SchedulerPolicy policy;
  std::vector<Ledger> ledgers;
  WaitQueue queue;
  Leases leases;
  std::vector<Protection> protections;
  Shortage shortage;
  std::uint64_t next_admission = 1;
  /// The ledgers as each request that has a lane to itself sees them.
  std::unordered_map<LeaseId, std::vector<Ledger>> views;
  DeviceSet fenced;
  DeviceSlot ram_device = kNoDevice;
  QuotaBook book;
  /// For each user, what next_admission was when they last began a protection.
  std::map<Uid, std::uint64_t> last_protected;
  bool gate_closed = false;

  [[nodiscard]] bool is_gated(const Lane& lane) const { return gate_closed && !lane.key().ignores_gate; }
  [[nodiscard]] const PlacedLease* lease(LeaseId id) const {
    const auto found = leases.find(id);
    return found == leases.end() ? nullptr : &found->second;
  }
  [[nodiscard]] std::span<const Ledger> ledgers_for(const Request& request) const {
    return ledgers_for(queue.find(request.id)->lane->key());
  }
  void update_views();
  [[nodiscard]] std::span<const Ledger> ledgers_for(const Lane::Key& key) const;
  /// Those that it can use, and host memory if it wants any.
  [[nodiscard]] DeviceSet devices_needed(const Lane::Key& key) const;
  [[nodiscard]] const Protection* protection_on(DeviceSlot device) const;
  /// The oldest that a reading may be for a request of the lane to be granted on it.
  [[nodiscard]] Duration max_reading_age(const Lane::Key& key) const;
  [[nodiscard]] static Terms ram_terms(const Terms& terms, Bytes ram);
};

}  // namespace berth
