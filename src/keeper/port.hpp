#pragma once

#include "os/file.hpp"

namespace berth {

/// A TCP port that nothing was bound to when it was claimed. No other job is given it while `claim` is open
/// in any process, even before the job has bound it.
struct Port {
  std::uint16_t number = 0;
  /// It stays open in the job, so that the claim outlives a keeper that is killed.
  Fd claim;
};

/// Empty if every port from 20000 to 32767 is taken.
[[nodiscard]] std::optional<Port> claim_free_port();

}  // namespace berth
