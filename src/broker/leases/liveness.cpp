#include "broker/leases/liveness.hpp"

#include "broker/core.hpp"
#include "broker/leases/ending.hpp"

namespace berth {
namespace {

// A holder that reattaches tries at least once a second.
constexpr Duration kReattachTime = std::chrono::seconds(5);
constexpr Duration kStopCheckInterval = std::chrono::seconds(1);

void reclaim(Core& core, Holding& holding, Cause cause) {
  const LeaseRecord& record = holding.record;
  core.out.log(
      formatted("{} ({}) was reclaimed: {}", format_lease_id(record.id), record.name, to_string(cause)));
  core.leases.note_reclaimed({record.id, record.name, record.terms.uid, record.devices.at(0).bytes, cause,
                              core.wall_clock_ms(core.now)});
  // A keeper that was killed tells nothing, but the broker still knows why it told a job to end.
  if (!record.ending) holding.finish.cause = cause;
  release(core, holding);
}

void reclaim_all(Core& core, const std::vector<LeaseId>& dead) {
  for (const LeaseId id : dead) {
    if (Holding* holding = core.leases.find(id)) reclaim(core, *holding, Cause::dead);
    core.has_news = true;
  }
}

}  // namespace

std::vector<ProcessId> find_members(Core& core, const Holding& holding) {
  const LeaseRecord& record = holding.record;
  std::vector<ProcessId> known = holding.processes.members;
  known.push_back(record.keeper);
  known.push_back(record.command);
  return core.host.members(record.token, record.terms.uid, known);
}

void follow_holders(Core& core) {
  while (Holding* expired = core.leases.first_expired(core.now)) reclaim(core, *expired, Cause::expired);
  while (Holding* holding = core.leases.take_one_in_doubt()) {
    ProcessId sentinel = LeaseTable::anchor_of(holding->record);
    if (!core.host.living(sentinel)) {
      std::vector<ProcessId>& members = holding->processes.members;
      members =
          holding->record.holder == Holder::job ? find_members(core, *holding) : std::vector<ProcessId>();
      if (members.empty()) {
        reclaim(core, *holding, Cause::dead);
        continue;
      }
      // Its keeper was killed before it could tell of the command.
      holding->is_unused = false;
      sentinel = members.front();
    }
    core.leases.set_sentinel(*holding, sentinel);
    core.host.watch(sentinel);
  }
}

void check_holding_processes(Core& core) {
  std::vector<LeaseId> dead;
  std::map<ProcessId, std::optional<Process>> owners;
  for (auto& [id, holding] : core.leases.all()) {
    const LeaseRecord& record = holding.record;
    if (record.holder != Holder::process || holding.finished) continue;
    if (!owners.contains(record.owner)) owners[record.owner] = core.host.living(record.owner);
    const std::optional<Process>& owner = owners[record.owner];
    Time& detached = holding.processes.detached;
    if (owner && owner->stopped) detached = core.now;
    if (!owner || (holding.client == 0 && record.extras.reattaches && core.now - detached > kReattachTime))
      dead.push_back(id);
  }
  reclaim_all(core, dead);
}

void check_stopped_holders(Core& core) {
  if (core.now < core.room.stopped_holders_checked + kStopCheckInterval) return;
  core.room.stopped_holders_checked = core.now;
  std::vector<LeaseId> dead;
  for (const auto& [id, holding] : core.leases.all()) {
    const LeaseRecord& record = holding.record;
    if (record.holder != Holder::job || holding.finished) continue;
    // A runner's keeper starts nothing until this broker has confirmed the lease, so that one is safe to take
    // back.
    const bool is_untaken =
        record.keeper.pid == 0 && record.extras.job != 0 && core.host.is_stopped(record.owner);
    if (is_untaken || (record.command.pid != 0 && core.host.is_stopped(record.keeper) &&
                       !core.host.has_descendants(record.keeper.pid)))
      dead.push_back(id);
  }
  reclaim_all(core, dead);
}

}  // namespace berth
