#include "broker/handlers/guard_handler.hpp"
#include "broker/waiting/request_check.hpp"

#include <algorithm>

namespace berth {

Result<> GuardHandler::handle(const Client& client, const SetDevice& change, Time now) {
  if (!access_.is_administrator(client))
    return fail(ErrorCode::denied, "only an administrator may drain or resume a device; ask one");
  return desk_.answer_after_reading(now, [this, client, change](Time) {
    Result<> changed = health_.change(change, client.peer.uid);
    // Resuming a device also ends the maintenance that it is under.
    const DeviceSet resumed =
        changed && !change.drain ? health_.named_by(change.device).value() : DeviceSet();
    for (DeviceSlot slot = 0; changed && slot < parts_.devices.size(); ++slot) {
      if (const BookingRecord* maintenance = resumed[slot] ? parts_.bookings.maintenance_of(slot) : nullptr)
        changed = parts_.bookings.cancel(maintenance->id);
    }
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

Result<> GuardHandler::handle(const Client& client, const SetGate& change, Time now) {
  if (!access_.is_administrator(client)) {
    return fail(ErrorCode::denied,
                "only an administrator may switch the gate, since that can hold up everyone; ask to be put "
                "in admin_group");
  }
  parts_.reload_config();
  return gate_.switch_by_hand(change, now).map([&] {
    server_.send(client.id, GateReply{gate_.report(now)});
  });
}

Result<> GuardHandler::handle(const Client& client, Book& order, Time now) {
  parts_.reload_config();
  if (config_file_.problem()) return fail(*config_file_.problem());
  order.request.holder = Holder::manual;
  if (auto checked = check_request(order.request, parts_.config, parts_.paths.scope); !checked)
    return checked;
  return desk_.answer_after_reading(now, [this, client, order](Time then) mutable {
    if (std::vector<std::string>& named = order.request.devices;
        order.is_maintenance && named == std::vector<std::string>{"all"}) {
      named.clear();
      for (DeviceSlot slot = 0; slot < parts_.devices.size(); ++slot) {
        if (parts_.devices[slot].present) named.push_back(parts_.devices[slot].info.id);
      }
    }
    auto booked = parts_.bookings.book(order, client.peer.uid, access_.is_administrator(client), then);
    // An offer may be of the memory that has just been booked.
    if (booked) parts_.room.take_back_offers();
    server_.send(client.id, booked ? BrokerMessage(std::move(*booked)) : Refused{0, booked.error()});
  });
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
