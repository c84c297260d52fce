#include "broker/guards/pressure_watch.hpp"

#include "broker/core.hpp"
#include "broker/events.hpp"
#include "broker/leases/ending.hpp"
#include "broker/views/holders.hpp"
#include "job/sizing.hpp"

namespace berth {
namespace {

// The change of level, as an event that has yet to say whose it is.
std::optional<Event> update(PressureMonitor& monitor, const PressureThresholds& thresholds, Bytes used,
                            Bytes budget) {
  const Pressure from = monitor.level();
  monitor.set_thresholds(thresholds);
  const Pressure to = monitor.update(used, budget);
  if (to == from) return std::nullopt;
  const double fraction = static_cast<double>(used) / static_cast<double>(budget);
  return Event{.kind = EventKind::pressure,
               .message = formatted("went from {} to {}, using {} of {} ({:.0f}%)", to_string(from),
                                    to_string(to), format_bytes(used), format_bytes(budget), 100 * fraction),
               .from = std::string(to_string(from)),
               .to = std::string(to_string(to)),
               .fraction = fraction,
               .used_bytes = used,
               .budget_bytes = budget};
}

void check_device(Core& core, DeviceSlot slot) {
  const Ledger& ledger = core.scheduler.ledgers()[slot];
  PressureMonitor& monitor =
      core.pressures.try_emplace(slot, ledger.usable(), core.config.pressure).first->second;
  auto event = update(monitor, core.config.pressure, ledger.used(), ledger.usable());
  if (!event) return;
  event->device = core.devices[slot].info.id;
  event->message = formatted("{} {}", ledger.name(), event->message);
  if (monitor.level() != Pressure::normal)
    event->message += ": " + largest_holders(core, ledger, &core.devices[slot], HoldersBy::use);
  publish(core, std::move(*event));
}

void check_lease(Core& core, Holding& holding) {
  const auto fullness = [](const Holding::Use& use) {
    return use.reserved == 0 ? -1 : static_cast<double>(use.observed) / static_cast<double>(use.reserved);
  };
  const Holding::Use& fullest = *std::ranges::max_element(holding.uses, {}, fullness);
  if (!holding.pressure) holding.pressure.emplace(holding.size_asked_for(fullest), core.config.pressure);
  auto event =
      update(*holding.pressure, core.config.pressure, fullest.observed, holding.size_asked_for(fullest));
  if (!event) return;
  Event whose = lease_event(EventKind::pressure, holding.record, event->message);
  event->message = std::move(whose.message);
  event->device = core.devices[fullest.device].info.id;
  event->lease = whose.lease;
  event->name = std::move(whose.name);
  event->uid = whose.uid;
  if (holding.record.extras.reattaches) core.out.send(holding.client, EventReport{*event});
  publish(core, std::move(*event));
}

bool would_kill(const Core& core, const Holding& holding) {
  const LeaseRecord& record = holding.record;
  // EndOrder the job is the nearest thing to a cap on a device that has none.
  const bool stands_in_for_cap =
      record.extras.cap == CapWish::on && !record.can_be_capped() && holding.overrun() != nullptr;
  return (core.config.on_overrun == OnOverrun::kill || stands_in_for_cap) && record.holder == Holder::job &&
         holding.client != 0;
}

// Tells the holder, and ends its job if the config says so.
void announce_overrun(Core& core, Holding& holding, const Holding::Use& over, std::string_view what,
                      std::string_view remedy) {
  const LeaseRecord& record = holding.record;
  const bool kills = would_kill(core, holding);
  Event event = lease_event(
      EventKind::overrun, record,
      formatted("{}, and {}; {}", what, kills ? "is being ended" : "is charged what it uses", remedy));
  event.device = core.devices[over.device].info.id;
  event.used_bytes = over.observed;
  event.budget_bytes = over.reserved;
  if (kills) {
    end_lease(core, holding, over.device == kRamSlot ? Cause::out_of_ram : Cause::overrun, event.message,
              core.config.kill_grace);
  } else {
    core.out.send(holding.client, Notice{record.id, event.message});
  }
  publish(core, std::move(event));
}

void check_overrun(Core& core, Holding& holding) {
  const LeaseRecord& record = holding.record;
  const Holding::Use* over = holding.overrun();
  // The hysteresis keeps a job that hovers around its size from being told again and again.
  if (over == nullptr && holding.pressure->level() != Pressure::out_of_memory)
    holding.told.of_overrun = false;
  if (over == nullptr || holding.record.ending) return;
  const auto is_the_cause = [&](const auto& entry) {
    return entry.second.record.parent == record.id && entry.second.overrun() != nullptr;
  };
  if (holding.parts > 0 && std::ranges::any_of(core.leases.all(), is_the_cause)) return;

  if (!holding.told.of_overrun) core.counters.note_overrun();
  holding.measured.has_overrun = true;
  if (std::exchange(holding.told.of_overrun, true) && !would_kill(core, holding)) return;

  const Device& device = core.devices[over->device];
  const Bytes peak = holding.measured.peak.value_or(over->observed);
  const std::string what = over->reserved == 0
                               ? formatted("overran its lease: it uses {} on {}, which it did not reserve",
                                           format_bytes(over->observed), device.label())
                               : formatted("overran its lease of {}, with a peak of {}",
                                           format_bytes(holding.size_asked_for(*over)), format_bytes(peak));
  const std::string remedy = over->reserved == 0
                                 ? "keep it to the devices that it is given"
                                 : formatted("ask for --vram {} or more", size_to_ask_for(peak));
  holding.record.findings.overrun_cause =
      over->reserved == 0
          ? formatted("it used {} on {}, which it was not given", format_bytes(over->observed),
                      device.label())
          : formatted("it used more than its {} on {}", format_bytes(over->reserved), device.label());
  announce_overrun(core, holding, *over, what, remedy);
}

void check_ram_overrun(Core& core, Holding& holding) {
  if (!holding.overruns_ram() || holding.record.ending) return;
  const auto is_the_cause = [&](const auto& entry) {
    return entry.second.record.parent == holding.record.id && entry.second.overruns_ram();
  };
  if (holding.parts > 0 && std::ranges::any_of(core.leases.all(), is_the_cause)) return;
  if (!holding.told.of_ram_overrun) core.counters.note_overrun();
  if (std::exchange(holding.told.of_ram_overrun, true) && !would_kill(core, holding)) return;
  const Bytes peak = holding.measured.ram_peak.value_or(holding.ram.observed);
  announce_overrun(
      core, holding, holding.ram,
      formatted(
          "overran its {} of host memory, with a peak of {}", format_bytes(holding.ram.reserved),
          format_bytes(
              peak)),  // A job that goes on may still be growing, so its keeper names a size only at its end.
      would_kill(core, holding) ? formatted("ask for --ram {} or more", size_to_ask_for(peak))
                                : "ask for a larger --ram");
}

}  // namespace

Pressure pressure_on(const Core& core, DeviceSlot slot) {
  const auto monitor = core.pressures.find(slot);
  return monitor == core.pressures.end() ? Pressure::normal : monitor->second.level();
}

void check_pressure(Core& core, DeviceSlot slot, Time began) {
  check_device(core, slot);
  // Parts before their parents, which are older.
  // NOLINTNEXTLINE(modernize-loop-convert): clang 14 cannot compile std::views
  for (auto entry = core.leases.all().rbegin(); entry != core.leases.all().rend(); ++entry) {
    Holding& holding = entry->second;
    if (slot == kRamSlot) {
      if (began >= holding.last_part_ended) check_ram_overrun(core, holding);
      continue;
    }
    if (!holding.used() || holding.measured.peak.value_or(0) == 0) continue;
    check_lease(core, holding);
    // An older figure may still hold what an ended part used.
    const Holding::Use* over = holding.overrun();
    if (over == nullptr || (over->device == slot && began >= holding.last_part_ended))
      check_overrun(core, holding);
  }
}

}  // namespace berth
