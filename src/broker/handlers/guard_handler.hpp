#pragma once

#include "broker/handlers/access.hpp"
#include "broker/handlers/status_desk.hpp"

namespace berth {

/// Handles the messages that concern health, bookings, events, the gate and on-demand commands.
class GuardHandler {
 public:
  GuardHandler(BrokerParts& parts, Access& access, StatusDesk& desk)
      : parts_(parts), access_(access), desk_(desk) {}

  Result<> handle(const Client& client, const SetDevice& change, Time now);
  Result<> handle(const Client& client, const Watch& watch, Time now);
  Result<> handle(const Client& client, const GetGate& request, Time now);
  Result<> handle(const Client& client, const SetGate& change, Time now);
  Result<> handle(const Client& client, Book& order, Time now);
  Result<> handle(const Client& client, const StartFeed& request, Time now);
  Result<> handle(const Client& client, const Feed& feed, Time now);
  Result<> handle(const Client& client, const Freed& freed, Time now);

 private:
  BrokerParts& parts_;
  Access& access_;
  StatusDesk& desk_;
  const ConfigFile& config_file_ = parts_.config_file;
  Server& server_ = parts_.server;
  Monitor& monitor_ = parts_.monitor;
  EventBus& events_ = parts_.events;
  HealthWatch& health_ = parts_.health;
  Gatekeeper& gate_ = parts_.gate;
  OnDemand& on_demand_ = parts_.on_demand;
};

}  // namespace berth
