#pragma once

#include "broker/leases/holding.hpp"

namespace berth {

struct Core;

/// An id that a client brings from an earlier broker moves the counter, which must not be able to wrap.
constexpr LeaseId kMaxReturningId = LeaseId{1} << 48U;

[[nodiscard]] Failure no_such_lease(LeaseId id);
[[nodiscard]] inline Refused queue_was_cancelled(Token token, Time when) {
  return {token, {ErrorCode::cancelled, "it was cancelled with `berth cancel --user`"}, when};
}

// These functions say who may do what to which lease.

[[nodiscard]] bool is_administrator(const Core& core, const Client& client);
[[nodiscard]] Result<> check_controls(const Core& core, const Client& client, Uid owner, LeaseId id);
[[nodiscard]] Result<Holding*> controlled_by(Core& core, const Client& client, LeaseId id);
[[nodiscard]] Holding* held_through(Core& core, const Client& client, LeaseId id);

}  // namespace berth
