#include "broker/guards/neighbour_watch.hpp"

#include "broker/core.hpp"
#include "broker/events.hpp"

namespace berth {
namespace {

// A process that draws is the desktop's. One that cannot be named has just exited, or may be the work of a
// lease that cannot be traced.
std::vector<const ForeignHolder*> outsiders_on(Core& core, DeviceSlot slot) {
  const bool has_leases = !core.scheduler.ledgers()[slot].accounts().empty();
  std::vector<const ForeignHolder*> outsiders;
  for (const ForeignHolder& holder : core.devices[slot].foreign) {
    if (!holder.graphics && !(holder.claimable && has_leases)) outsiders.push_back(&holder);
  }
  return outsiders;
}

void note_company_on(Core& core, DeviceSlot slot, LeaseId parent) {
  const auto& accounts = core.leases.scheduler_for(parent).ledgers()[slot].accounts();
  if (std::ranges::count(accounts, false, &Ledger::Account::is_claim) < 2 && outsiders_on(core, slot).empty())
    return;
  for (const Ledger::Account& account : accounts) {
    if (Holding* holding = core.leases.find(account.lease)) holding->record.findings.has_shared = true;
  }
}

std::string who_is(const Core& core, const ForeignHolder& holder) {
  return formatted("{} (pid {}) of {}", holder.name.value_or("?"), holder.pid,
                   holder.uid ? core.host.user_name(*holder.uid) : "an unknown user");
}

// It leaves out those that the holder has been told of.
std::vector<std::string> news_of(const Core& core, Holding& holding, DeviceSlot slot,
                                 const std::vector<const ForeignHolder*>& outsiders) {
  // A loop of short programs must not fill the job's log.
  constexpr size_t kMaxOutsidersNamed = 8;
  std::vector<pid_t>& told = holding.told.of_outsiders;
  std::vector<std::string> lines;
  for (const ForeignHolder* holder : outsiders) {
    if (!holder->name || told.size() == kMaxOutsidersNamed || std::ranges::count(told, holder->pid) > 0)
      continue;
    told.push_back(holder->pid);
    lines.push_back(formatted("warning: {} is using {} outside berth, so {} does not have the card to itself",
                              who_is(core, *holder), core.devices[slot].label(),
                              format_lease_id(holding.record.id)));
  }
  return lines;
}

void tell_exclusive_jobs(Core& core, DeviceSlot slot, const Snapshot& snapshot) {
  // An idle desktop stays below this, and a game or a video does not.
  constexpr std::uint32_t kDisturbingPercent = 10;
  for (const Ledger::Account& account : core.scheduler.ledgers()[slot].accounts()) {
    Holding* holding = account.terms.exclusive ? core.leases.find(account.lease) : nullptr;
    if (holding == nullptr || !holding->record.extras.wants_no_company || holding->client == 0 ||
        holding->record.keeper.pid == 0)
      continue;
    std::vector<const ForeignHolder*> outsiders = outsiders_on(core, slot);
    for (const ForeignHolder& holder : core.devices[slot].foreign) {
      const auto is_its_load = [&](const ProcessLoad& load) {
        return load.pid == holder.pid && load.percent >= kDisturbingPercent;
      };
      if (holder.graphics && snapshot.loads && std::ranges::any_of(*snapshot.loads, is_its_load))
        outsiders.push_back(&holder);
    }
    for (std::string& line : news_of(core, *holding, slot, outsiders))
      core.out.send(holding->client, Notice{account.lease, std::move(line)});
  }
}

void report_outsider(Core& core, DeviceSlot slot, const ForeignHolder& holder) {
  const Device& device = core.devices[slot];
  publish(core, {.kind = EventKind::foreign,
                 .message = formatted("{} uses {} on {} without a lease", who_is(core, holder),
                                      format_bytes(holder.bytes.value_or(0)), device.label()),
                 .device = device.info.id,
                 .name = holder.name,
                 .uid = holder.uid,
                 .used_bytes = holder.bytes,
                 .budget_bytes = core.config.gpu.idle_foreign});
}

}  // namespace

void note_company_of(Core& core, const Holding& holding) {
  for (const Holding::Use& use : holding.uses) {
    if (use.reserved > 0) note_company_on(core, use.device, holding.record.parent);
  }
}

bool has_shared(Core& core, const Holding& holding) {
  note_company_of(core, holding);
  const Holding* whole = core.leases.find(holding.record.parent);
  return holding.record.findings.has_shared || (whole != nullptr && has_shared(core, *whole));
}

std::vector<std::string> warn_of_outsiders(Core& core, LeaseId lease) {
  Holding& holding = *core.leases.find(lease);
  std::vector<std::string> lines;
  // A submitted job has no log yet, so it is told after the next reading.
  if (!holding.record.extras.wants_no_company || holding.record.extras.job != 0) return lines;
  const Holding* outermost = &holding;
  while (const Holding* whole = core.leases.find(outermost->record.parent)) outermost = whole;
  if (!outermost->record.terms.exclusive)
    lines.push_back(
        formatted("warning: it runs inside {}, which is not exclusive, so other jobs can share its card",
                  format_lease_id(outermost->record.id)));
  for (const Holding::Use& use : holding.uses)
    std::ranges::move(news_of(core, holding, use.device, outsiders_on(core, use.device)),
                      std::back_inserter(lines));
  return lines;
}

bool needs_load_of_graphics(const Core& core, DeviceSlot slot) {
  const auto wants_no_company = [&](const Ledger::Account& account) {
    const Holding* holding = account.terms.exclusive ? core.leases.find(account.lease) : nullptr;
    return holding != nullptr && holding->record.extras.wants_no_company;
  };
  return std::ranges::any_of(core.devices[slot].foreign, &ForeignHolder::graphics) &&
         std::ranges::any_of(core.scheduler.ledgers()[slot].accounts(), wants_no_company);
}

void watch_neighbours(Core& core, DeviceSlot slot, const Snapshot& snapshot) {
  if (slot == kRamSlot) return;
  tell_exclusive_jobs(core, slot, snapshot);
  note_company_on(core, slot, 0);
  std::set<pid_t>& reported = core.reported_outsiders[slot];
  std::erase_if(reported, [&](pid_t pid) {
    return std::ranges::count(core.devices[slot].foreign, pid, &ForeignHolder::pid) == 0;
  });
  for (const ForeignHolder* holder : outsiders_on(core, slot)) {
    if (holder->bytes > core.config.gpu.idle_foreign && holder->name && has_listeners(core) &&
        reported.insert(holder->pid).second)
      report_outsider(core, slot, *holder);
  }
}

}  // namespace berth
