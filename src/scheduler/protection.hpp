#pragma once

#include <span>

#include "scheduler/ledger.hpp"

namespace berth {

/// A starving request's claim on the devices where it can start soonest.
///
/// Newcomers there must, all together, leave it room, or end before it could start. So it starts at the
/// latest when the leases that were there first have ended (or, if those have time limits, by `start_by`).
struct Protection {
  LeaseId request = 0;
  DeviceSet devices;
  /// Leases with this admission number or a larger one are newcomers.
  std::uint64_t first_newcomer = 0;
  /// kNever if it depends on a lease with no time limit.
  Time start_by = kNever;
  /// It protects host memory too. Only one at a time can.
  bool has_ram = false;
  bool is_preemptible = false;
};

/// The devices among `candidates` where `request` could start once the leases that are not lasting end.
[[nodiscard]] DeviceSet worth_protecting(const Request& request, const DeviceSet& candidates,
                                         std::span<const Ledger> ledgers, Duration horizon, Time now);

/// Picks from `candidates`, which must be enough and worth protecting: by time limits where they are known,
/// else where the leases to wait for are youngest, else by the fewest bytes to free.
[[nodiscard]] Protection protect(const Request& request, const DeviceSet& candidates,
                                 std::span<const Ledger> ledgers, std::uint64_t first_newcomer, Time now);

/// The bytes that one more newcomer, with no early end, may take on a protected device.
[[nodiscard]] Bytes spare_bytes(const Protection& protection, const Terms& wanted, const Ledger& ledger,
                                Duration horizon, Time now);

}  // namespace berth
