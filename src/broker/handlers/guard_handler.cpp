#include "broker/handlers/guard_handler.hpp"

#include <algorithm>

namespace berth {

Result<> GuardHandler::handle(const Client& client, const SetDevice& change, Time now) {
  if (!access_.is_administrator(client))
    return fail(ErrorCode::denied, "only an administrator may drain or resume a device; ask one");
  return desk_.answer_after_reading(now, [this, client, change](Time) {
    const Result<> changed = health_.change(change, client.peer.uid);
    server_.send(client.id, changed ? BrokerMessage(Done{}) : Refused{0, changed.error()});
  });
}

Result<> GuardHandler::handle(const Client& client, const Watch& /*watch*/, Time /*now*/) {
  parts_.reload_config();
  events_.add_watcher(client.id);
  server_.send(client.id, Done{});
  return {};
}

Result<> GuardHandler::handle(const Client& client, const GetGate& /*request*/, Time now) {
  parts_.reload_config();
  if (config_file_.problem()) return fail(*config_file_.problem());
  gate_.advance(now);
  server_.send(client.id, GateReply{gate_.report(now)});
  return {};
}

Result<> GuardHandler::handle(const Client& client, const StartFeed& /*request*/, Time now) {
  if (!access_.is_administrator(client)) {
    return fail(ErrorCode::denied,
                "only an administrator may feed the gate, since that can hold up everyone; ask to be put in "
                "admin_group");
  }
  return desk_.answer_after_reading(now, [this, id = client.id](Time) {
    if (!server_.is_connected(id)) return;
    const auto accepted = gate_.start_feed(id);
    server_.send(id, accepted ? BrokerMessage(*accepted) : Refused{0, accepted.error()});
  });
}

Result<> GuardHandler::handle(const Client& client, const Feed& feed, Time now) {
  gate_.on_feed(client.id, feed, now);
  return {};
}

Result<> GuardHandler::handle(const Client& client, const Freed& freed, Time now) {
  on_demand_.on_freed(client.id, freed, now);
  monitor_.refresh(now);
  return {};
}

}  // namespace berth
