#include "broker/readings/attribution.hpp"

#include <set>

#include "base/text.hpp"
#include "broker/board/shadows.hpp"
#include "broker/core.hpp"

namespace berth {
namespace {

using Origin = Attribution::Origin;
using Cache = Attribution::Cache;

constexpr size_t kMaxRecordedMembers = 256;

void note_member(Holding& holding, ProcessId member) {
  auto& members = holding.processes.members;
  if (std::ranges::find(members, member) != members.end()) return;
  if (members.size() >= kMaxRecordedMembers) members.erase(members.begin());
  members.push_back(member);
}

// The kernel cuts the server's name, nvidia-cuda-mps-server, to this.
constexpr std::string_view kMpsServerName = "nvidia-cuda-mps";

std::optional<Origin> origin_of(Core& core, pid_t pid, const Cache& cache, bool is_gpu) {
  const auto process = pid > 0 ? core.host.read_process(pid) : std::nullopt;
  const auto cached = cache.origins.find(pid);
  if (cached != cache.origins.end()) {
    // A process that has just exited is still whose it was, for this one reading.
    if (!process)
      return cached->second.id.pid == 0 ? std::nullopt
                                        : std::optional(Origin{.lease = cached->second.lease,
                                                               .is_self_test = cached->second.is_self_test});
    if (cached->second.id == process->id && cache.generation == core.leases.generation()) {
      Origin origin = cached->second;
      // A server may rename itself once it has started.
      if (origin.lease == 0) origin.name = printable(process->name);
      return origin;
    }
  }
  if (!process) return std::nullopt;
  Origin origin{.id = process->id, .is_self_test = process->name == kSelfTestName};
  if (Holding* holding = lease_of(core, *process)) {
    origin.lease = holding->record.id;
    note_member(*holding, process->id);
    const HolderTraits& extras = holding->record.extras;
    const bool is_new_here = cached == cache.origins.end() || cached->second.id != process->id;
    if (is_new_here && is_gpu && !origin.is_self_test && (extras.cap == CapWish::on || extras.needs_guard) &&
        holding->processes.to_check_for_cap.size() < kMaxRecordedMembers)
      holding->processes.to_check_for_cap.push_back(process->id);
  } else if (cached != cache.origins.end() && cached->second.id == process->id) {
    // Once a lease's, always that lease's: it may have lost both its mark and its keeper since.
    origin.lease = core.leases.find(cached->second.lease) != nullptr ? cached->second.lease : 0;
  }
  if (origin.lease == 0) {
    origin.uid = core.host.owner_of(pid);
    origin.name = printable(process->name);
  }
  return origin;
}

// A process that was there before a lease, or that is another user's, is never taken for that lease's work.
bool could_be_untracked_work(Core& core, const std::optional<Origin>& origin, Time first_listed,
                             DeviceSlot slot, bool blind) {
  // The kernel rounds a process's start down to a tick of its clock.
  constexpr Duration kClockTick = std::chrono::milliseconds(10);
  return std::ranges::any_of(core.scheduler.ledgers()[slot].accounts(), [&](const Ledger::Account& account) {
    if ((core.leases.find(account.lease) == nullptr && !is_elsewhere(account.lease)) ||
        first_listed <= account.started)
      return false;
    if (!origin) return account.terms.untracked || blind;
    return account.terms.untracked && origin->uid == account.terms.uid &&
           core.host.start_time(origin->id) + kClockTick >= account.started;
  });
}

// A process with several leases fills those on this device in turn, and the last takes what is over.
void charge(Core& core, const Holding& holding, DeviceSlot slot, const ProcessUse& process,
            std::map<LeaseId, Reading::LeaseUse>& uses) {
  const auto reserved_by = [&](const Holding* lease) {
    if (slot == kRamSlot) return lease->ram.reserved;
    const auto use = std::ranges::find(lease->uses, slot, &Holding::Use::device);
    return use == lease->uses.end() ? 0 : use->reserved;
  };
  std::vector<const Holding*> here = core.leases.with_siblings(holding);
  std::erase_if(here, [&](const Holding* lease) { return reserved_by(lease) == 0; });
  if (here.empty()) here = {&holding};
  Bytes left = process.bytes.value_or(0);
  for (const Holding* lease : here) {
    const Bytes share =
        lease == here.back() ? left : std::min(left, less(reserved_by(lease), uses[lease->record.id].bytes));
    left -= share;
    // A part's use is its parents' too.
    for (; lease != nullptr; lease = core.leases.find(lease->record.parent)) {
      Reading::LeaseUse& use = uses[lease->record.id];
      use = {lease->record.id, std::min(use.bytes + share, kMaxBytes), use.partial || !process.bytes};
    }
  }
}

// In a sandbox such as gVisor the driver sees one process, the sandbox, and gives its pid for all use.
// Inside, that pid is some other process's, usually the first. One real process beside leases that have yet
// to allocate looks much the same, and its growth must not be credited to them; so this needs proof: the pid
// is listed twice, or it is 1 and does not use the GPU.
bool lists_all_under_one_pid(Core& core, DeviceSlot slot, const Snapshot& snapshot) {
  if (snapshot.processes.size() != 1) return false;
  const ProcessUse& only = snapshot.processes[0];
  const auto known = core.attribution.stand_in_pids.find(slot);
  if (known != core.attribution.stand_in_pids.end() && known->second == only.pid) return true;
  if (!only.is_repeated && (only.pid != 1 || core.host.has_nvidia_device_open(only.pid))) return false;
  core.attribution.stand_in_pids[slot] = only.pid;
  return true;
}

void note_uses(Core& core, DeviceSlot slot, const std::map<LeaseId, Reading::LeaseUse>& uses, bool blind) {
  for (auto& [id, holding] : core.leases.all()) {
    const auto seen = uses.find(id);
    const bool listed = seen != uses.end();
    auto use = std::ranges::find(holding.uses, slot, &Holding::Use::device);
    if (use == holding.uses.end()) {
      if (!listed) continue;
      use = holding.uses.insert(use, {slot, 0});
    }
    use->observed = listed ? seen->second.bytes : 0;
    use->known = !holding.record.terms.untracked && (listed ? !seen->second.partial : !blind);
    if (!listed && use->reserved == 0) holding.uses.erase(use);
    if (const auto used = holding.used()) {
      holding.measured.peak = std::max(holding.measured.peak.value_or(0), *used);
      holding.measured.at = core.now;
      holding.measured.use_over_time.note(core.now - holding.record.started, holding.sample());
    }
  }
}

void note_ram_uses(Core& core, const std::map<LeaseId, Reading::LeaseUse>& uses) {
  for (auto& [id, holding] : core.leases.all()) {
    if (holding.ram.reserved == 0 || !holding.ram.known) continue;
    const auto seen = uses.find(id);
    holding.ram.observed = seen == uses.end() ? 0 : seen->second.bytes;
    if (holding.ram.observed > holding.measured.ram_peak.value_or(0))
      holding.measured.ram_peak = holding.ram.observed;
  }
}

// The supervisors of the Docker containers that carry this mark.
std::vector<pid_t> supervisors_for(Core& core, Token token) {
  // The search reads every process of the host, so it is not made for each reading.
  if (core.now >= core.attribution.supervisors_found + std::chrono::seconds(1)) {
    core.attribution.supervisors_found = core.now;
    core.attribution.supervisors.clear();
    for (const auto& [mark, member] : core.host.marked()) {
      const auto parent = core.host.read_process(core.host.living(member).value_or(Process{}).parent);
      if (parent && is_container_supervisor(*parent))
        core.attribution.supervisors.emplace(mark, parent->id.pid);
    }
  }
  std::set<pid_t> found;
  for (auto [entry, end] = core.attribution.supervisors.equal_range(token); entry != end; ++entry)
    found.insert(entry->second);
  return {found.begin(), found.end()};
}

}  // namespace

Reading trace(Core& core, DeviceSlot slot, const Snapshot& snapshot, Device& device) {
  const bool pids_say_nothing = is_nvidia(device.info.kind) && lists_all_under_one_pid(core, slot, snapshot);
  bool is_served_by_mps = false;
  Cache& cache = core.attribution.caches[slot];
  Cache next{core.leases.generation(), {}};
  std::map<LeaseId, Reading::LeaseUse> uses;
  std::map<LeaseId, Reading::LeaseUse> jobs_uses;
  std::vector<std::pair<const ProcessUse*, std::optional<Origin>>> others;
  bool has_unknown_pid = false;
  bool has_unknown_size = false;
  for (const ProcessUse& process : std::span(snapshot.processes).subspan(pids_say_nothing ? 1 : 0)) {
    const std::optional<Origin> origin = origin_of(core, process.pid, cache, is_nvidia(device.info.kind));
    is_served_by_mps =
        is_served_by_mps || process.is_mps_client || (origin && origin->name == kMpsServerName);
    if (origin) next.origins[process.pid] = *origin;
    const Holding* holding = origin ? core.leases.find(origin->lease) : nullptr;
    const LeaseId shadow = holding == nullptr ? shadow_using(core, slot, process.pid) : 0;
    if (Reading::LeaseUse* use = shadow == 0 ? nullptr : &uses[shadow])
      *use = {shadow, std::min(use->bytes + process.bytes.value_or(0), kMaxBytes),
              use->partial || !process.bytes};
    has_unknown_pid = has_unknown_pid || (!origin && shadow == 0);
    has_unknown_size = has_unknown_size || !process.bytes;
    if (holding == nullptr && shadow == 0) others.emplace_back(&process, origin);
    if (holding != nullptr) charge(core, *holding, slot, process, uses);
    // What berth's own test takes is charged to the lease, but is no part of what the job uses.
    if (holding != nullptr && !origin->is_self_test) charge(core, *holding, slot, process, jobs_uses);
    const auto listed = cache.first_listed.find(process.pid);
    next.first_listed[process.pid] = listed == cache.first_listed.end() ? core.now : listed->second;
  }
  next.is_served_by_mps = is_served_by_mps;
  cache = std::move(next);

  Reading reading{snapshot.total, snapshot.usable, snapshot.used};
  // One pid that leads to a lease shows that the driver's pids are ours.
  const bool pids_are_alien = has_unknown_pid && uses.empty() && !device.info.is_pool();
  reading.blind = !snapshot.lists_processes || has_unknown_size || pids_are_alien || pids_say_nothing;
  if (snapshot.compute_mode != ComputeMode::exclusive_process || !is_served_by_mps)
    reading.compute_mode = snapshot.compute_mode;
  for (const auto& [id, use] : uses) {
    if (is_elsewhere(id) || core.leases.find(id)->record.parent == 0) reading.leases.push_back(use);
  }
  if (device.info.is_pool()) add_uses_elsewhere(core, slot, reading);
  device.foreign.clear();
  for (const auto& [process, origin] : others) {
    const bool named = origin && origin->id.pid != 0;
    // Where the driver's pids may be another namespace's, what they name here proves nothing. A process that
    // exists and cannot be seen is another user's.
    const bool is_hidden = !origin && process->pid > 0 && core.host.is_anothers(process->pid);
    const bool claimable = (process->computes || !process->graphics) && !is_hidden &&
                           could_be_untracked_work(core, pids_are_alien ? std::nullopt : origin,
                                                   cache.first_listed.at(process->pid), slot, reading.blind);
    const Bytes bytes = claimable ? process->bytes.value_or(0) : process->most_bytes;
    reading.others.push_back(
        {static_cast<std::uint64_t>(process->pid), bytes, process->graphics, claimable, process->computes});
    device.foreign.push_back(
        {process->pid, named ? origin->uid : std::nullopt, named ? std::optional(origin->name) : std::nullopt,
         process->bytes ? std::optional(process->most_bytes) : std::nullopt, process->graphics, claimable});
  }
  std::ranges::stable_sort(device.foreign, std::greater{}, &ForeignHolder::bytes);
  if (slot == kRamSlot) {
    note_ram_uses(core, jobs_uses);
  } else {
    note_uses(core, slot, jobs_uses, reading.blind);
  }
  return reading;
}

void note_loads(Core& core, DeviceSlot slot, const Snapshot& snapshot, Device& device) {
  // A desktop's few percent may come with no process's name on them.
  constexpr std::uint32_t kBackgroundPercent = 10;
  const Cache& cache = core.attribution.caches[slot];
  std::map<LeaseId, double> percents;
  bool has_nameless_load = false;
  for (const ProcessLoad& load : snapshot.loads.value_or(std::vector<ProcessLoad>())) {
    const auto origin = cache.origins.find(load.pid);
    if (origin == cache.origins.end()) {
      has_nameless_load = has_nameless_load || load.was_busy;
      continue;
    }
    Holding* holding = core.leases.find(origin->second.lease);
    if (holding == nullptr && load.was_busy) device.busy_until[load.pid] = core.now + kQuietBeforeUnloading;
    if (holding == nullptr) continue;
    for (const Holding* sibling : core.leases.with_siblings(*holding)) {
      for (Holding* lease = core.leases.find(sibling->record.id); lease != nullptr;
           lease = core.leases.find(lease->record.parent)) {
        percents[lease->record.id] += load.percent;
        if (load.was_busy) lease->measured.last_busy = core.now;
      }
    }
  }
  // No sample for a lease proves nothing where the driver books its work to another process, as under MPS, or
  // to none. So a card that has load must have samples that show some of it.
  const std::uint32_t card_percent = snapshot.load_percent.value_or(0);
  double sampled_percent = 0;
  for (const ProcessLoad& load : snapshot.loads.value_or(std::vector<ProcessLoad>()))
    sampled_percent += load.percent;
  const bool silence_means_zero = snapshot.loads && !cache.is_served_by_mps && !has_nameless_load &&
                                  (card_percent == 0 || sampled_percent > 0);
  // Whoever cannot be shown to be idle on a busy card may be the one that keeps it busy.
  const bool is_card_busy = card_percent >= kBackgroundPercent;
  std::erase_if(device.busy_until, [&](const auto& entry) { return entry.second <= core.now; });
  for (const ForeignHolder& holder : device.foreign) {
    if (is_card_busy && !silence_means_zero) device.busy_until[holder.pid] = core.now + kQuietBeforeUnloading;
  }
  for (auto& [id, holding] : core.leases.all()) {
    const auto use = std::ranges::find(holding.uses, slot, &Holding::Use::device);
    if (use == holding.uses.end()) continue;
    const auto percent = static_cast<std::uint32_t>(std::min(percents[id], 100.0));
    use->load_percent =
        percent > 0 || (silence_means_zero && use->known) ? std::optional(percent) : std::nullopt;
    if (holding.measured.last_busy == core.now || percent > 0 || (is_card_busy && !use->load_percent))
      holding.measured.busy_until = core.now + kQuietBeforeUnloading;
  }
}

std::vector<JobTree> trees_on(Core& core, const Ledger& ledger) {
  std::vector<JobTree> trees;
  for (const Ledger::Account& account : ledger.accounts()) {
    const Holding* holding = core.leases.find(account.lease);
    if (holding == nullptr || holding->record.holder == Holder::manual) continue;
    const LeaseRecord& record = holding->record;
    // One tree serves all the leases of a process.
    if (record.holder == Holder::process) {
      const auto same = std::ranges::find(trees, std::vector{record.owner.pid}, &JobTree::roots);
      if (same != trees.end()) same->reserved += account.reserved;
      if (same != trees.end()) continue;
    }
    trees.push_back(tree_of(core, *holding, account.reserved));
  }
  return trees;
}

JobTree tree_of(Core& core, const Holding& holding, Bytes reserved) {
  const LeaseRecord& record = holding.record;
  JobTree tree{{}, true, reserved};
  if (record.holder == Holder::process) {
    tree.roots.push_back(record.owner.pid);
  } else if (holding.client != 0 || holding.processes.sentinel == record.keeper) {
    if (record.keeper.pid != 0) tree = {{record.keeper.pid}, false, reserved};
    if (record.keeper.pid != 0 && record.extras.runs_docker)
      std::ranges::copy(supervisors_for(core, record.token), std::back_inserter(tree.roots));
  } else {
    for (const ProcessId member : holding.processes.members) tree.roots.push_back(member.pid);
  }
  return tree;
}

Holding* lease_of(Core& core, const Process& process) {
  constexpr int kMaxDepth = 1024;
  std::optional<Process> ancestor = process;
  for (int depth = 0; ancestor && depth < kMaxDepth; ++depth) {
    if (Holding* holding = core.leases.find_by_anchor(ancestor->id)) return holding;
    const auto mark = core.host.mark_of(ancestor->id.pid);
    if (mark == kDaemonMark) return nullptr;
    if (const auto uid = mark ? core.host.owner_of(ancestor->id.pid) : std::nullopt) {
      if (Holding* holding = core.leases.find_by_token(*uid, *mark)) return holding;
    }
    const std::uint64_t child_start = ancestor->id.start;
    ancestor = ancestor->parent > 0 ? core.host.read_process(ancestor->parent) : std::nullopt;
    // A container's first process may be any user's, so its mark is checked against who started the
    // container.
    if (mark && ancestor && is_container_supervisor(*ancestor)) {
      for (auto& [id, holding] : core.leases.all()) {
        if (holding.record.token == *mark &&
            core.host.may_be_work_of(holding.record.terms.uid, process.id.pid))
          return &holding;
      }
    }
    // A parent that is younger than its child is another process with that pid.
    if (ancestor && ancestor->id.start > child_start) return nullptr;
  }
  return nullptr;
}

}  // namespace berth
