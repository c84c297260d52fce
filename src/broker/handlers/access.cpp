#include "broker/handlers/access.hpp"

#include "broker/core.hpp"

namespace berth {

bool is_administrator(const Core& core, const Client& client) {
  return client.peer.uid == 0 || client.peer.uid == core.self.uid ||
         (core.config.admin_group && core.host.is_in_group(client.id, *core.config.admin_group));
}

Result<> check_controls(const Core& core, const Client& client, Uid owner, LeaseId id) {
  if (is_elsewhere(id)) return no_such_lease(id);
  if (client.peer.uid == owner || is_administrator(core, client)) return {};
  return fail(ErrorCode::denied, "{} belongs to {}; ask its owner or an administrator", format_lease_id(id),
              core.host.user_name(owner));
}

Result<Holding*> controlled_by(Core& core, const Client& client, LeaseId id) {
  Holding* holding = core.leases.find(id);
  if (holding == nullptr && core.room.find(id) != nullptr) {
    return fail(ErrorCode::invalid, "{0} is still waiting; to withdraw it, run `berth cancel {0}`",
                format_lease_id(id));
  }
  if (holding == nullptr) return no_such_lease(id);
  return check_controls(core, client, holding->record.terms.uid, id).map([&] { return holding; });
}

Holding* held_through(Core& core, const Client& client, LeaseId id) {
  Holding* holding = core.leases.find(id);
  return holding != nullptr && holding->client == client.id ? holding : nullptr;
}

Failure no_such_lease(LeaseId id) {
  if (is_elsewhere(id)) {
    return fail(ErrorCode::denied,
                "{} belongs to another broker of this host; only its owner can end it, with the id that "
                "their own broker has for it",
                format_lease_id(id));
  }
  return fail(ErrorCode::not_found,
              "there is no lease {}; it may have ended, and `berth status` lists the others",
              format_lease_id(id));
}

}  // namespace berth
