#pragma once

#include "broker/handlers/access.hpp"
#include "broker/handlers/announcer.hpp"

namespace berth {

/// Handles the messages about leases, from their holders and from others.
class LeaseHandler {
 public:
  LeaseHandler(BrokerParts& parts, Access& access, Announcer& announcer)
      : parts_(parts), access_(access), announcer_(announcer) {}

  Result<> handle(const Client& client, const Started& started, Time now);
  Result<> handle(const Client& client, const Ready& ready, Time now);
  Result<> handle(const Client& client, const Lingering& lingering, Time now);
  Result<> handle(const Client& client, const Finish& finish, Time now);
  Result<> handle(const Client& client, Attach& attach, Time now);
  Result<> handle(const Client& client, const CapReport& report, Time now);
  Result<> handle(const Client& client, const Preempt& order, Time now);
  Result<> handle(const Client& client, const StandIn& stand_in, Time now);
  Result<> handle(const Client& client, const Release& release, Time now);
  Result<> handle(const Client& client, const Renew& renew, Time now);
  Result<> handle(const Client& client, const Cancel& cancel, Time now);

 private:
  [[nodiscard]] Result<> cancel_booking(const Client& client, const BookingRecord& booking);
  [[nodiscard]] Result<> take_back(const Client& client, LeaseRecord record);
  /// Cancels the user's queue, and adds their requests and leases to `ids`.
  void cancel_all_of(Uid uid, std::vector<LeaseId>& ids, Time now);
  void take_away(Holding& holding, Time now);
  [[nodiscard]] Result<> cancel_one(const Client& client, CancelOutcome& outcome,
                                    std::optional<Census>& census, Time now);

  BrokerParts& parts_;
  Access& access_;
  Announcer& announcer_;
  const Config& config_ = parts_.config;
  LeaseTable& leases_ = parts_.leases;
  Server& server_ = parts_.server;
  WaitingRoom& room_ = parts_.room;
  HealthWatch& health_ = parts_.health;
  std::optional<Recovery>& recovery_ = parts_.recovery;
};

}  // namespace berth
