#pragma once

#include <span>

#include "scheduler/ledger.hpp"

namespace berth {

/// The largest request that has lately had to wait for room. Others like it are likely to follow, so smaller
/// ones avoid the last devices that could take it.
class Shortage {
 public:
  /// Such a device ranks as if it had this many more jobs: enough to keep it whole, but never to leave it
  /// idle beside a crowd.
  static constexpr size_t kJobsWorth = 2;

  /// For a request that is granted `bytes` on each of the only devices, among `usable`, that had room for it.
  void note_grant(const Request& request, Bytes bytes, const DeviceSet& usable, Time now);

  /// The last devices with room for it, if `terms` is smaller and would take that room away.
  [[nodiscard]] DeviceSet spoiled_by(const Terms& terms, std::span<const Ledger> ledgers, Time now) const;

 private:
  Terms terms_;
  Bytes bytes_ = 0;
  std::uint32_t device_count_ = 0;
  DeviceSet usable_;
  Time ends_ = kLongAgo;
};

}  // namespace berth
