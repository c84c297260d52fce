#include "broker/handlers/access.hpp"
#include "os/users.hpp"

#include <unistd.h>

#include <algorithm>

namespace berth {

bool Access::is_administrator(const Client& client) const {
  return client.peer.uid == 0 || client.peer.uid == geteuid() ||
         (config_.admin_group && server_.is_in_group(client.id, *config_.admin_group));
}

Result<> Access::check_controls(const Client& client, Uid owner, LeaseId id) const {
  if (client.peer.uid == owner || is_administrator(client)) return {};
  return fail(ErrorCode::denied, "{} belongs to {}; ask its owner or an administrator", format_lease_id(id),
              user_in_words(owner));
}

Result<Holding*> Access::controlled_by(const Client& client, LeaseId id) {
  Holding* holding = leases_.find(id);
  if (holding == nullptr && room_.find(id) != nullptr) {
    return fail(ErrorCode::invalid, "{0} is still waiting; to withdraw it, run `berth cancel {0}`",
                format_lease_id(id));
  }
  if (holding == nullptr) return no_such_lease(id);
  return check_controls(client, holding->record.terms.uid, id).map([&] { return holding; });
}

Holding* Access::held_through(const Client& client, LeaseId id) {
  Holding* holding = leases_.find(id);
  return holding != nullptr && holding->client == client.id ? holding : nullptr;
}

Failure no_such_lease(LeaseId id) {
  return fail(ErrorCode::not_found,
              "there is no lease {}; it may have ended, and `berth status` lists the others",
              format_lease_id(id));
}

}  // namespace berth
