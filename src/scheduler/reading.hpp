#pragma once

#include <optional>
#include <vector>

#include "base/names.hpp"
#include "scheduler/request.hpp"

namespace berth {

/// How many processes the driver lets compute on a device at a time: any number, one, or none.
enum class ComputeMode : std::uint8_t { shared, exclusive_process, prohibited };
constexpr auto names_of(ComputeMode /*mode*/) { return names("shared", "exclusive_process", "prohibited"); }

/// One look at a device, with its processes already traced to leases.
struct Reading {
  struct LeaseUse {
    LeaseId lease = 0;
    Bytes bytes = 0;
    /// One of its processes is on the device with no figure, so `bytes` is only a floor.
    bool partial = false;
  };
  /// A process that belongs to no lease.
  struct OtherUse {
    std::uint64_t process = 0;
    Bytes bytes = 0;
    bool graphics = false;
    /// It could be the work of an untracked lease.
    bool claimable = false;
    bool computes = false;
  };

  Bytes total = 0;
  /// Total, less what the driver reserves.
  Bytes usable = 0;
  Bytes used = 0;
  /// Use cannot be traced to processes, so a lease that is not listed may still be using memory.
  bool blind = false;
  std::vector<LeaseUse> leases;
  std::vector<OtherUse> others;
  /// An exclusive-process device counts as shared while MPS serves it.
  ComputeMode compute_mode = ComputeMode::shared;
};

}  // namespace berth
