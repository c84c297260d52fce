#include "broker/readings/readings.hpp"

#include "broker/core.hpp"
#include "broker/events.hpp"
#include "broker/guards/blame.hpp"
#include "broker/guards/cap_watch.hpp"
#include "broker/guards/neighbour_watch.hpp"
#include "broker/guards/pressure_watch.hpp"
#include "broker/waiting/grants.hpp"
#include "broker/waiting/unloaded_servers.hpp"

namespace berth {
namespace {

// While nobody waits, a burst of releases shares one reading.
constexpr Duration kUnhurriedGap = std::chrono::milliseconds(1);
// A view asks about once a second, and the driver's figure changes no faster than this interval.
constexpr Duration kOnlookerStays = std::chrono::seconds(2);
constexpr Duration kLoadIntervalForOnlooker = std::chrono::milliseconds(400);
constexpr Duration kLoadIntervalForExclusive = std::chrono::seconds(2);
// The rule on idle leases needs far fewer looks, and none for the many jobs that are soon over.
constexpr Duration kLoadIntervalForIdling = std::chrono::seconds(5);
constexpr Duration kYoungLease = std::chrono::minutes(1);

void on_fault(Core& core, const Fault& fault) {
  for (DeviceSlot slot = 0; slot < core.devices.size(); ++slot) {
    const DeviceInfo& info = core.devices[slot].info;
    // Each new broker is told again of a fault that lasts, which has not happened again for that.
    if (core.scheduler.ledgers()[slot].health().fence == describe(fault)) continue;
    if (fault.devices.empty() ? is_nvidia(info.kind) : std::ranges::count(fault.devices, info.id) > 0)
      core.day.note_fault(info.id, describe(fault), core.wall_clock_ms(core.now));
  }
  fence_for(core, fault);
}

// The scheduler has the reading by now.
void act_on_reading(Core& core, DeviceSlot slot, const Snapshot& snapshot) {
  const Time began = core.readings.looks[slot].last_began;
  lift_old_fence(core, slot, snapshot);
  for (const LeaseId id : core.room.profiled)
    core.room.tickets.at(id).phases->device_read.add(core.now - began);
  core.head_starts.update();
  follow_unloaded_servers(core);
  check_pressure(core, slot, began);
  have_caps_checked(core);
  watch_neighbours(core, slot, snapshot);
  if (slot != kRamSlot) note_who_took_memory(core, slot);
  end_trespassers(core, slot);
  update_offers(core);
  note_own_use(core, slot, snapshot);
}

void on_change_of_reach(Core& core, DeviceSlot slot) {
  const Device& device = core.devices[slot];
  const bool lost = !device.problem.empty();
  if (lost) take_back_offers(core);
  if (lost) keep_old_fence(core, slot);
  publish(core, {lost ? EventKind::unreachable : EventKind::reachable,
                 device.label() + (lost ? " is unreachable: " + device.problem : " answers again"),
                 device.info.id});
}

void judge_health(Core& core, DeviceSlot slot, const Result<Snapshot>& snapshot) {
  Readings::Looks& looks = core.readings.looks[slot];
  if (snapshot) {
    const auto asked = snapshot->fault ? std::optional(snapshot->fault->detail) : std::nullopt;
    if (std::exchange(looks.recovery_asked, asked) != asked && asked) on_fault(core, *snapshot->fault);
    return;
  }
  const DeviceInfo& info = core.devices[slot].info;
  const bool is_check = looks.last_ended_began < core.readings.wait_last_failed &&
                        core.readings.wait_last_failed <= looks.last_began;
  if (is_check && is_nvidia(info.kind) && core.devices[slot].has_reader)
    on_fault(core,
             {.devices = {info.id}, .detail = "a failed check of its health: " + snapshot.error().message});
}

bool has_load_to_read(const Core& core, DeviceSlot slot) {
  const Device& device = core.devices[slot];
  // The question would keep a card awake that nothing else does.
  const bool may_sleep =
      device.info.can_suspend && core.scheduler.ledgers()[slot].accounts().empty() && device.foreign.empty();
  return !device.info.is_pool() && slot != kRamSlot && !may_sleep;
}

bool is_load_due(const Core& core, DeviceSlot slot) {
  if (!has_load_to_read(core, slot)) return false;
  const auto& accounts = core.scheduler.ledgers()[slot].accounts();
  const Time last = core.readings.looks.at(slot).load_asked;
  if (last < core.readings.all_loads_asked) return true;
  if (core.now >= last + kLoadIntervalForExclusive && needs_load_of_graphics(core, slot)) return true;
  if (core.now < core.readings.onlooker_seen + kOnlookerStays && core.now >= last + kLoadIntervalForOnlooker)
    return true;
  if (core.now >= after(last, load_interval_for_jobs(core))) return true;
  // A look tells of all load since the last one. So a server is watched until it is quiet, and can then be
  // stopped at once when its memory is wanted.
  const auto is_at_work = [&](const Ledger::Account& account) {
    return is_server_at_work(core, account.lease, last);
  };
  if (core.now >= last + kLoadIntervalForOnlooker && std::ranges::any_of(accounts, is_at_work)) return true;
  const bool may_be_idle =
      core.config.idle_after != kForever &&
      std::ranges::any_of(accounts, [&](const Ledger::Account& account) {
        return !account.terms.service &&
               core.now - account.started >= std::min(core.config.idle_after / 10, kYoungLease);
      });
  return may_be_idle && core.now >= last + std::min(core.config.idle_after / 10, kLoadIntervalForIdling);
}

// A reading that a grant waits for asks for no more than it must.
ReadRequest request_for(Core& core, DeviceSlot slot, bool is_unhurried) {
  const Ledger& ledger = core.scheduler.ledgers()[slot];
  Readings::Looks& looks = core.readings.looks[slot];
  ReadRequest request{!ledger.accounts().empty()};
  if (core.devices[slot].info.is_pool()) request.jobs = trees_on(core, ledger);
  request.checks_health = looks.last_ended_began < core.readings.health_asked;
  request.with_device_load = looks.wants_load = is_unhurried && is_load_due(core, slot);
  request.with_loads = (request.has_leases && (core.readings.loads_of == slot || looks.wants_load)) ||
                       (looks.wants_load && looks.load_asked < core.readings.all_loads_asked);
  if (looks.wants_load) {
    request.load_lookback = core.now - std::max(looks.load_asked, core.now - 2 * kLoadIntervalForIdling);
    looks.load_asked = core.now;
  } else if (core.now > looks.load_asked + 2 * kLoadIntervalForIdling) {
    core.devices[slot].load_percent.reset();
  }
  return request;
}

}  // namespace

// Whether an Xid calls for a reset can depend on the card, and the driver's recovery action says so.
void on_driver_fault(Core& core, const Fault& fault) {
  core.readings.health_asked = core.now;
  core.readings.refresh_asked = core.readings.health_asked;
  // A resume overrules the driver's request for a reset only until the card has another fault.
  for (auto& [slot, looks] : core.readings.looks) {
    if (std::ranges::count(fault.devices, core.devices[slot].info.id) > 0) looks.recovery_asked.reset();
  }
  on_fault(core, fault);
}

// The wait fails for all cards if any one is lost, and sometimes for no reason that a card has.
void on_wait_failure(Core& core, const Error& error, bool is_first) {
  core.readings.health_asked = core.readings.wait_last_failed = core.now;
  core.readings.refresh_asked = core.readings.health_asked;
  if (!is_first) return;
  core.readings.wait_began_to_fail = core.readings.wait_last_failed;
  take_back_offers(core);
  publish(core,
          {EventKind::fault, "the wait for faults failed, so every card is being checked: " + error.message});
}

bool has_seen_loads_since(const Core& core, Time time) {
  for (DeviceSlot slot = 0; slot < core.devices.size(); ++slot) {
    const Device& device = core.devices[slot];
    if (device.present && device.problem.empty() && has_load_to_read(core, slot) && device.load_seen < time)
      return false;
  }
  return true;
}

bool has_looked_since(const Core& core, Time time, std::optional<DeviceSlot> only) {
  if (!core.readings.is_ready) return false;
  for (DeviceSlot slot = 0; slot < core.devices.size(); ++slot) {
    if (only.value_or(slot) != slot) continue;
    const auto looks = core.readings.looks.find(slot);
    if (core.devices.is_listed(slot) &&
        (looks == core.readings.looks.end() || looks->second.last_ended_began < time))
      return false;
  }
  return true;
}

std::vector<DeviceSlot> on_discovery(Core& core, const Discovery& found) {
  if (found.gpu_problem && !core.devices.gpu_problem()) core.out.log(found.gpu_problem->message);
  bool changed = false;
  std::vector<DeviceSlot> slots = core.devices.adopt(found, changed);
  core.readings.refresh_asked = core.now;
  if (changed) restore_health(core);
  if (changed) match_devices_again(core);
  return slots;
}

void on_snapshot(Core& core, DeviceSlot slot, const Result<Snapshot>& snapshot) {
  Readings& readings = core.readings;
  Readings::Looks& looks = readings.looks[slot];
  Device& device = core.devices[slot];
  judge_health(core, slot, snapshot);
  looks.last_ended_began = looks.last_began;
  if (readings.wait_began_to_fail && has_looked_since(core, *readings.wait_began_to_fail))
    readings.wait_began_to_fail.reset();
  device.problem = snapshot ? "" : snapshot.error().message;
  if (snapshot) {
    core.scheduler.record(slot, trace(core, slot, *snapshot, device), core.now);
    if (looks.wants_load) {
      device.load_percent = snapshot->load_percent;
      device.load_seen = core.now;
      note_loads(core, slot, *snapshot, device);
      pass_loads_on(core, slot);
    }
    act_on_reading(core, slot, *snapshot);
  } else {
    core.scheduler.record_failure(slot, core.now);
    device.foreign.clear();
    device.load_percent.reset();
    note_loads(core, slot, {}, device);
  }
  if (std::exchange(looks.failed, !snapshot) != !snapshot) on_change_of_reach(core, slot);
  core.has_news = true;
}

void begin_readings(Core& core, bool is_tick) {
  Readings& readings = core.readings;
  readings.look_again = kNever;
  for (DeviceSlot slot = 0; readings.is_ready && slot < core.devices.size(); ++slot) {
    if (core.scheduler.ledgers()[slot].is_reading() || !core.devices.is_listed(slot)) continue;
    Readings::Looks& looks = readings.looks[slot];
    const bool wanted =
        is_tick || (readings.is_anyone_interested && looks.last_began < readings.refresh_asked);
    if (!wanted && !core.scheduler.needs_reading(slot, core.now)) continue;
    if (const Time rested = looks.last_began + kUnhurriedGap;
        !wanted && core.scheduler.waiting_count() == 0 && core.now < rested) {
      readings.look_again = rested;
      continue;
    }
    looks.last_began = core.now;
    core.scheduler.begin_reading(slot, core.now);
    core.out.readings.emplace_back(slot, request_for(core, slot, wanted));
  }
}

}  // namespace berth
