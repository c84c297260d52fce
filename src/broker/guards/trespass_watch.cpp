#include "broker/guards/trespass_watch.hpp"

#include <algorithm>

#include "broker/board/shadows.hpp"
#include "broker/core.hpp"
#include "broker/events.hpp"
#include "broker/leases/ending.hpp"
#include "job/sizing.hpp"

namespace berth {
namespace {

const Holding::Use* measured_use(const Holding& holding, DeviceSlot slot) {
  if (slot == kRamSlot) return holding.ram.known && holding.ram.reserved > 0 ? &holding.ram : nullptr;
  const auto use = std::ranges::find(holding.uses, slot, &Holding::Use::device);
  return use == holding.uses.end() || !use->known ? nullptr : &*use;
}

/// What a device lacks to keep its promises.
struct Deficit {
  Bytes bytes = 0;
  /// The lease that has most still to come.
  LeaseId victim = 0;
};

Deficit deficit_on(LeaseTable& leases, DeviceSlot slot) {
  const Ledger& ledger = leases.scheduler_for(0).ledgers()[slot];
  // By lease, and under zero for the whole device: what its parts are promised and do not use yet.
  std::map<LeaseId, Bytes> unused;
  Bytes about_to_be_free = ledger.departing_foreign();
  Deficit deficit;
  Bytes most_unused = 0;
  // Parts come before their wholes, which are older.
  // NOLINTNEXTLINE(modernize-loop-convert): clang 14 cannot compile std::views
  for (auto entry = leases.all().rbegin(); entry != leases.all().rend(); ++entry) {
    const auto& [id, holding] = *entry;
    const Holding::Use* use = measured_use(holding, slot);
    if (use == nullptr) continue;
    if (holding.record.ending) about_to_be_free += less(use->observed, use->reserved);
    const Bytes own = holding.record.ending ? 0 : less(use->reserved, use->observed);
    unused[holding.record.parent] += std::max(own, unused[id]);
    if (own > most_unused) std::tie(most_unused, deficit.victim) = std::pair(own, id);
  }
  for (const Ledger::Account& account : ledger.accounts()) {
    if (!is_elsewhere(account.lease) || !account.use_known ||
        leases.scheduler_for(0).lease(account.lease)->course == Course::leaves || account.is_claim)
      continue;
    const Bytes theirs = less(account.reserved, account.observed);
    unused[0] += theirs;
    if (theirs > most_unused) std::tie(most_unused, deficit.victim) = std::pair(theirs, account.lease);
  }
  deficit.bytes = std::min(less(ledger.used() + unused[0], ledger.usable() + about_to_be_free), unused[0]);
  return deficit;
}

// A cap that is in place has allowed all that its job holds, unless its keeper got no answer.
bool is_held_by_its_cap(const Holding& holding, const Holding::Use& use) {
  const CapState cap = holding.record.findings.cap;
  return use.device != kRamSlot && (cap == CapState::on || cap == CapState::guard) && !use.grew_unasked;
}

void end_for_trespass(Core& core, Holding& holding, const Holding::Use& use, LeaseId victim) {
  const bool is_ram = use.device == kRamSlot;
  const std::string remedy =
      use.reserved == 0 ? "keep it to the devices that it is given"
      : use.observed <= holding.record.findings.full_bytes && !is_ram
          ? "it had unloaded, and has to wait until that memory is free again"
          : formatted("ask for {} {} or more", is_ram ? "--ram" : "--vram", size_to_ask_for(use.observed));
  Event event = lease_event(
      EventKind::overrun, holding.record,
      formatted(
          "overran its lease: it uses {} of {}, where it has {}, and is being ended because {} ({}) was "
          "promised that memory; {}",
          format_bytes(use.observed), core.devices[use.device].label(), format_bytes(use.reserved),
          name_of(core, victim), format_lease_id(victim), remedy));
  event.device = core.devices[use.device].info.id;
  event.used_bytes = use.observed;
  event.budget_bytes = use.reserved;
  end_lease(core, holding, is_ram ? Cause::out_of_ram : Cause::overrun, event.message,
            core.config.kill_grace);
  publish(core, std::move(event));
}

}  // namespace

void end_trespassers(Core& core, DeviceSlot slot) {
  if (core.config.on_overrun == OnOverrun::warn) return;
  const std::map<LeaseId, Excess> before = std::exchange(core.excesses[slot], {});
  for (const auto& [id, holding] : core.leases.all()) {
    const Holding::Use* use = measured_use(holding, slot);
    // A whole GPU cannot be overrun, but one that is not the lease's can.
    if (use == nullptr || (holding.record.is_whole_gpu() && slot != kRamSlot && use->reserved > 0)) continue;
    if (use->observed > use->reserved && !holding.record.findings.size_is_unknown)
      core.excesses[slot][id] = {use->observed - use->reserved};
  }
  if (core.excesses[slot].empty()) return;
  const Deficit deficit = deficit_on(core.leases, slot);
  if (deficit.bytes == 0) return;

  std::optional<std::pair<Bytes, LeaseId>> worst;
  for (auto& [id, excess] : core.excesses[slot]) {
    const Excess last = before.contains(id) ? before.at(id) : Excess();
    excess.harmful_bytes = std::min(last.harmful_bytes + less(excess.bytes, last.bytes), excess.bytes);
    const Holding& holding = *core.leases.find(id);
    const auto is_its_part = [&, whole = id](const auto& other) {
      return core.leases.find(other.first)->record.parent == whole;
    };
    // A driver's figures are not all from one moment, so the harm has to show in two readings.
    if (last.harmful_bytes == 0 || holding.record.holder != Holder::job || holding.client == 0 ||
        holding.record.ending || is_held_by_its_cap(holding, *measured_use(holding, slot)) ||
        std::ranges::any_of(core.excesses[slot], is_its_part))
      continue;
    worst = std::max(worst, std::optional(std::pair(excess.harmful_bytes, id)));
  }
  // One at a time: the next reading shows whether that was enough.
  if (Holding* culprit = worst ? core.leases.find(worst->second) : nullptr)
    end_for_trespass(core, *culprit, *measured_use(*culprit, slot), deficit.victim);
}

}  // namespace berth
