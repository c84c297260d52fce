#include "broker/guards/health_watch.hpp"

#include "base/text.hpp"
#include "broker/core.hpp"
#include "broker/events.hpp"
#include "broker/waiting/grants.hpp"

namespace berth {
namespace {

DeviceHealth health_of(const Core& core, DeviceSlot slot) {
  DeviceHealth health = core.scheduler.ledgers()[slot].health();
  if (core.health.fences_before_boot.contains(slot)) health.fence = core.health.fences_before_boot.at(slot);
  return health;
}

// It takes effect even if it cannot be recorded.
Result<> change_health(Core& core, DeviceSlot slot, const DeviceHealth& health, EventKind kind,
                       std::string_view what) {
  if (!health.fence) core.health.fences_before_boot.erase(slot);
  core.leases.set_health(slot, health);
  take_back_offers(core);
  publish(core, {kind, formatted("{} {}", core.devices[slot].label(), what), core.devices[slot].info.id});
  return core.store.save_health(
      core.devices[slot].info.id,
      {health, core.health.fences_before_boot.contains(slot), drained_by(core, slot)});
}

bool calls_for_a_fence(const Core& core, const Fault& fault) {
  if (fault.kind != Fault::Kind::xid) return harms_device(fault);
  if (std::ranges::count(core.config.ignore_xids, fault.xid) > 0) return false;
  return harms_device(fault) || std::ranges::count(core.config.fence_xids, fault.xid) > 0;
}

}  // namespace

void restore_health(Core& core) {
  for (DeviceSlot slot = 0; slot < core.devices.size(); ++slot) {
    auto stored = core.health.stored.extract(core.devices[slot].info.id);
    if (!stored) continue;
    auto& [health, fence_predates_boot, drained_by] = stored.mapped();
    if (drained_by) core.health.drain_authors[slot] = *drained_by;
    if (fence_predates_boot && health.fence)
      core.health.fences_before_boot[slot] = *std::exchange(health.fence, std::nullopt);
    core.leases.set_health(slot, health);
  }
}

std::optional<Uid> drained_by(const Core& core, DeviceSlot slot) {
  const auto author = core.health.drain_authors.find(slot);
  return author == core.health.drain_authors.end() || !health_of(core, slot).drained
             ? std::nullopt
             : std::optional(author->second);
}

void fence_for(Core& core, const Fault& fault) {
  std::vector<std::string> labels;
  std::vector<DeviceSlot> to_fence;
  for (DeviceSlot slot = 0; slot < core.devices.size(); ++slot) {
    const Device& device = core.devices[slot];
    const bool is_named = std::ranges::count(fault.devices, device.info.id) > 0;
    if (is_named) labels.push_back(device.label());
    // Only NVIDIA's driver reports faults, so one that names no card can only be on a card of that driver.
    const bool is_touched = is_named || (fault.devices.empty() && is_nvidia(device.info.kind));
    if (!device.present || !is_touched || !calls_for_a_fence(core, fault)) continue;
    // The fault is of this boot, so its fence takes the place of an earlier boot's.
    if (core.health.fences_before_boot.erase(slot) > 0 || !health_of(core, slot).fence)
      to_fence.push_back(slot);
  }
  Event event{EventKind::fault, formatted("{} on {}", describe(fault),
                                          labels.empty() ? "an unknown device" : join(labels, ", "))};
  if (!fault.devices.empty()) event.device = fault.devices[0];
  publish(core, std::move(event));
  for (const DeviceSlot slot : to_fence) {
    const DeviceHealth fenced{describe(fault), health_of(core, slot).drained};
    if (auto stored = change_health(core, slot, fenced, EventKind::fenced, "is fenced for " + *fenced.fence);
        !stored)
      core.out.log(stored.error().message);
  }
}

void lift_old_fence(Core& core, DeviceSlot slot, const Snapshot& snapshot) {
  if (!core.health.fences_before_boot.contains(slot) || snapshot.fault) return;
  const std::string what =
      formatted("is no longer fenced for {}, since the driver reports health after a reboot",
                core.health.fences_before_boot.at(slot));
  core.out.log(formatted("{} {}", core.devices[slot].label(), what));
  if (auto stored =
          change_health(core, slot, {std::nullopt, health_of(core, slot).drained}, EventKind::resumed, what);
      !stored)
    core.out.log(stored.error().message);
}

void keep_old_fence(Core& core, DeviceSlot slot) {
  if (core.health.fences_before_boot.contains(slot)) core.leases.set_health(slot, health_of(core, slot));
}

Result<DeviceSet> devices_named_by(const Core& core, std::string_view list) {
  DeviceSet named;
  for (const std::string_view name : split(list, ',')) {
    const auto slots = core.devices.find_all(trim(name));
    if (!slots && trim(name) != "all") return fail(slots.error());
    for (DeviceSlot slot = 0; slot < core.devices.size(); ++slot) {
      if (slots ? std::ranges::count(*slots, slot) > 0 : core.devices[slot].present) named.set(slot);
    }
  }
  return named;
}

Result<> drain_or_resume(Core& core, const SetDevice& request, Uid by) {
  const auto named = devices_named_by(core, request.device);
  if (!named) return fail(named.error());
  Result<> outcome;
  for (DeviceSlot slot = 0; slot < core.devices.size(); ++slot) {
    if (!named->test(slot)) continue;
    DeviceHealth health = health_of(core, slot);
    if (request.drain) health.drained = true;
    if (!request.drain) health.resume();
    if (health == health_of(core, slot)) continue;
    if (request.drain) core.health.drain_authors[slot] = by;
    const EventKind kind = request.drain ? EventKind::drained : EventKind::resumed;
    if (auto stored = change_health(core, slot, health, kind,
                                    formatted("was {} by {}", to_string(kind), core.host.user_name(by)));
        !stored)
      outcome = std::move(stored);
  }
  return outcome;
}

}  // namespace berth
