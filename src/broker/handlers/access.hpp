#pragma once

#include "broker/parts.hpp"

namespace berth {

/// An id that a client brings from an earlier broker moves the counter, which must not be able to wrap.
constexpr LeaseId kMaxReturningId = LeaseId{1} << 48U;

[[nodiscard]] Failure no_such_lease(LeaseId id);
[[nodiscard]] inline Refused queue_was_cancelled(Token token, Time when) {
  return {token, {ErrorCode::cancelled, "it was cancelled with `berth cancel --user`"}, when};
}

/// Says who may do what to which lease.
class Access {
 public:
  explicit Access(BrokerParts& parts) : parts_(parts) {}

  [[nodiscard]] bool is_administrator(const Client& client) const;
  [[nodiscard]] Result<> check_controls(const Client& client, Uid owner, LeaseId id) const;
  [[nodiscard]] Result<Holding*> controlled_by(const Client& client, LeaseId id);
  [[nodiscard]] Holding* held_through(const Client& client, LeaseId id);

 private:
  BrokerParts& parts_;
  const Config& config_ = parts_.config;
  LeaseTable& leases_ = parts_.leases;
  Server& server_ = parts_.server;
  WaitingRoom& room_ = parts_.room;
};

}  // namespace berth
