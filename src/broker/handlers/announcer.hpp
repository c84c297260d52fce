#pragma once

#include "broker/handlers/status_desk.hpp"

namespace berth {

struct PendingGrant {
  LeaseId id;
  ClientId client;
  Token token;
  std::optional<BrokerPhases> phases;
  /// The lease was there before, and stays even if this cannot be recorded.
  bool is_resize = false;
};

/// Records the changes to leases at the end of a turn, and only then tells of the grants.
class Announcer {
 public:
  Announcer(BrokerParts& parts, StatusDesk& desk) : parts_(parts), desk_(desk) {}

  void record_and_announce(Time now);
  void announce(const PendingGrant& grant) { pending_grants_.push_back(grant); }
  /// For a change that would otherwise be left for a later commit.
  void commit_this_turn() { must_commit_ = true; }

 private:
  void announce_grant(const Holding& holding, const PendingGrant& grant, Time now);

  BrokerParts& parts_;
  StatusDesk& desk_;
  const Config& config_ = parts_.config;
  DeviceTable& devices_ = parts_.devices;
  LeaseTable& leases_ = parts_.leases;
  Server& server_ = parts_.server;
  EventBus& events_ = parts_.events;

  std::vector<PendingGrant> pending_grants_;
  bool must_commit_ = false;
  std::uint64_t mount_namespace_ = mount_namespace();
};

}  // namespace berth
