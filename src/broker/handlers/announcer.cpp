#include "broker/handlers/announcer.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "broker/core.hpp"
#include "broker/events.hpp"
#include "broker/guards/neighbour_watch.hpp"
#include "broker/leases/ending.hpp"

namespace berth {
namespace {

void announce_grant(Core& core, const Holding& holding, const PendingGrant& grant) {
  const HolderTraits& extras = holding.record.extras;
  std::optional<Time> quick_failure_at;
  for (const Holding::Use& use : holding.uses)
    quick_failure_at = std::max(quick_failure_at, core.devices[use.device].quick_failure_at);
  std::vector<std::string> notices = standing_notices(core);
  std::ranges::move(warn_of_outsiders(core, holding.record.id), std::back_inserter(notices));
  core.out.send(
      grant.client,
      Granted{holding.record, core.config.kill_grace, core.self.mount_namespace, std::move(notices),
              grant.phases,
              extras.fits_itself ? std::optional(core.config.scheduler.settle_time) : std::nullopt,
              core.config.max_log_size, core.config.preempt_grace(extras.preempt_grace), quick_failure_at});
  if (!has_listeners(core)) return;
  std::vector<std::string> labels;
  labels.reserve(holding.uses.size());
  for (const Holding::Use& use : holding.uses) labels.push_back(core.devices[use.device].label());
  const Bytes bytes = holding.record.devices.at(0).bytes;
  Event event = lease_event(EventKind::granted, holding.record,
                            formatted("was {} {} on {}", grant.is_resize ? "resized to" : "granted",
                                      format_bytes(bytes), join(labels, ", ")));
  event.budget_bytes = bytes;
  publish(core, std::move(event));
}

}  // namespace

void record_and_announce(Core& core) {
  const Result<> stored = core.leases.commit(core.store, core.now, std::exchange(core.must_commit, false));
  const std::string problem = stored ? "" : stored.error().message;
  if (std::exchange(core.store_problem, problem) != problem && !stored) core.out.log(problem);

  for (const PendingGrant& grant : std::exchange(core.pending_grants, {})) {
    Holding* holding = core.leases.find(grant.id);
    if (holding == nullptr) continue;
    if (!stored && !grant.is_resize) {
      refuse_request(core, grant.client, grant.token, stored.error());
      holding->is_unused = true;
      release(core, *holding);
      continue;
    }
    announce_grant(core, *holding, grant);
  }
}

}  // namespace berth
