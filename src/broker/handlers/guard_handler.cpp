#include "broker/handlers/guard_handler.hpp"

#include "broker/core.hpp"
#include "broker/handlers/access.hpp"
#include "broker/waiting/booking_choice.hpp"
#include "broker/waiting/grants.hpp"
#include "broker/waiting/request_check.hpp"

namespace berth {

Result<> handle(Core& core, const Client& client, const SetDevice& change) {
  if (!is_administrator(core, client))
    return fail(ErrorCode::denied, "only an administrator may drain or resume a device; ask one");
  return answer_after_reading(core, [&core, client, change]() {
    Result<> changed = drain_or_resume(core, change, client.peer.uid);
    // Resuming a device also ends the maintenance that it is under.
    const DeviceSet resumed =
        changed && !change.drain ? devices_named_by(core, change.device).value() : DeviceSet();
    for (DeviceSlot slot = 0; changed && slot < core.devices.size(); ++slot) {
      if (const BookingRecord* maintenance = resumed[slot] ? maintenance_of(core, slot) : nullptr)
        changed = cancel_booking(core, maintenance->id);
    }
    Done done;
    if (change.drain && !core.board.peers.empty() && core.self.paths.scope != Paths::Scope::system)
      done.notices.emplace_back(
          "this holds only for the jobs of your own broker; with --at and --for it holds for every user");
    core.out.send(client.id, changed ? BrokerMessage(done) : Refused{0, changed.error()});
  });
}

Result<> handle(Core& core, const Client& client, const Watch& /*watch*/) {
  core.watchers.insert(client.id);
  core.out.send(client.id, Done{});
  return {};
}

Result<> handle(Core& core, const Client& client, const GetGate& /*request*/) {
  if (core.config_problem) return fail(*core.config_problem);
  follow_gate(core);
  core.out.send(client.id, GateReply{gate_report(core)});
  return {};
}

Result<> handle(Core& core, const Client& client, const SetGate& change) {
  if (!is_administrator(core, client)) {
    return fail(ErrorCode::denied,
                "only an administrator may switch the gate, since that can hold up everyone; ask to be put "
                "in admin_group");
  }
  return switch_gate(core, change).map([&] { core.out.send(client.id, GateReply{gate_report(core)}); });
}

Result<> handle(Core& core, const Client& client, Book& order) {
  if (core.config_problem) return fail(*core.config_problem);
  order.request.holder = Holder::manual;
  if (auto checked = check_request(order.request, core.config, core.self.paths.scope); !checked)
    return checked;
  return answer_after_reading(core, [&core, client, order]() mutable {
    if (std::vector<std::string>& named = order.request.devices;
        order.is_maintenance && named == std::vector<std::string>{"all"}) {
      named.clear();
      for (DeviceSlot slot = 0; slot < core.devices.size(); ++slot) {
        if (core.devices[slot].present) named.push_back(core.devices[slot].info.id);
      }
    }
    auto booked = book(core, order, client.peer.uid, is_administrator(core, client));
    if (!booked) return core.out.send(client.id, Refused{0, booked.error()});
    // An offer may be of the memory that has just been booked.
    take_back_offers(core);
    core.board.after_exchange.emplace_back([&core, to = client.id, made = std::move(*booked)] {
      auto is_free = BookingChoice(core).check_still_free(made.booking);
      if (!is_free && core.bookings.find(made.booking.id) != nullptr)
        std::ignore = cancel_booking(core, made.booking.id);
      core.out.send(to, is_free ? BrokerMessage(made) : Refused{0, std::move(is_free.error())});
    });
  });
}

Result<> handle(Core& core, const Client& client, const StartFeed& /*request*/) {
  if (!is_administrator(core, client)) {
    return fail(ErrorCode::denied,
                "only an administrator may feed the gate, since that can hold up everyone; ask to be put in "
                "admin_group");
  }
  return answer_after_reading(core, [&core, id = client.id]() {
    if (!core.clients.contains(id)) return;
    const auto accepted = start_feed(core, id);
    core.out.send(id, accepted ? BrokerMessage(*accepted) : Refused{0, accepted.error()});
  });
}

Result<> handle(Core& core, const Client& client, const Feed& feed) {
  on_feed(core, client.id, feed);
  return {};
}

Result<> handle(Core& core, const Client& client, const Freed& freed) {
  on_freed(core, client.id, freed);
  core.readings.refresh_asked = core.now;
  return {};
}

}  // namespace berth
