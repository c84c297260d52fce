#include "broker/guards/health_watch.hpp"

#include "base/text.hpp"
#include "os/log.hpp"
#include "os/users.hpp"

namespace berth {

void HealthWatch::adopt_new_devices() {
  for (DeviceSlot slot = 0; slot < devices_.size(); ++slot) {
    auto stored = stored_.extract(devices_[slot].info.id);
    if (!stored) continue;
    auto& [health, fence_predates_boot, drained_by] = stored.mapped();
    if (drained_by) drain_authors_[slot] = *drained_by;
    if (fence_predates_boot && health.fence)
      fences_before_boot_[slot] = *std::exchange(health.fence, std::nullopt);
    leases_.set_health(slot, health);
  }
}

DeviceHealth HealthWatch::health_of(DeviceSlot slot) const {
  DeviceHealth health = leases_.scheduler_for(0).ledgers()[slot].health();
  if (fences_before_boot_.contains(slot)) health.fence = fences_before_boot_.at(slot);
  return health;
}

// It takes effect even if it cannot be recorded.
Result<> HealthWatch::set(DeviceSlot slot, const DeviceHealth& health, EventKind kind,
                          std::string_view what) {
  if (!health.fence) fences_before_boot_.erase(slot);
  leases_.set_health(slot, health);
  room_.take_back_offers();
  events_.publish({kind, formatted("{} {}", devices_[slot].label(), what), devices_[slot].info.id});
  return leases_.store().save_health(devices_[slot].info.id,
                                     {health, fences_before_boot_.contains(slot), drained_by(slot)});
}

std::optional<Uid> HealthWatch::drained_by(DeviceSlot slot) const {
  const auto author = drain_authors_.find(slot);
  return author == drain_authors_.end() || !health_of(slot).drained ? std::nullopt
                                                                    : std::optional(author->second);
}

bool HealthWatch::calls_for_a_fence(const Fault& fault) const {
  if (fault.kind != Fault::Kind::xid) return harms_device(fault);
  if (std::ranges::count(config_.ignore_xids, fault.xid) > 0) return false;
  return harms_device(fault) || std::ranges::count(config_.fence_xids, fault.xid) > 0;
}

void HealthWatch::on_fault(const Fault& fault) {
  std::vector<std::string> labels;
  std::vector<DeviceSlot> to_fence;
  for (DeviceSlot slot = 0; slot < devices_.size(); ++slot) {
    const Device& device = devices_[slot];
    const bool is_named = std::ranges::count(fault.devices, device.info.id) > 0;
    if (is_named) labels.push_back(device.label());
    // Only NVIDIA's driver reports faults, so one that names no card can only be on a card of that driver.
    const bool is_touched = is_named || (fault.devices.empty() && is_nvidia(device.info.kind));
    if (!device.present || !is_touched || !calls_for_a_fence(fault)) continue;
    // The fault is of this boot, so its fence takes the place of an earlier boot's.
    if (fences_before_boot_.erase(slot) > 0 || !health_of(slot).fence) to_fence.push_back(slot);
  }
  Event event{EventKind::fault, formatted("{} on {}", describe(fault),
                                          labels.empty() ? "an unknown device" : join(labels, ", "))};
  if (!fault.devices.empty()) event.device = fault.devices[0];
  events_.publish(std::move(event));
  for (const DeviceSlot slot : to_fence) {
    const DeviceHealth fenced{describe(fault), health_of(slot).drained};
    if (auto stored = set(slot, fenced, EventKind::fenced, "is fenced for " + *fenced.fence); !stored)
      log_line(stored.error().message);
  }
}

void HealthWatch::on_failed_wait(const Error& error) {
  room_.take_back_offers();
  events_.publish(
      {EventKind::fault, "the wait for faults failed, so every card is being checked: " + error.message});
}

void HealthWatch::on_reading(DeviceSlot slot, const Snapshot& snapshot) {
  if (!fences_before_boot_.contains(slot) || snapshot.fault) return;
  const std::string what =
      formatted("is no longer fenced for {}, since the driver reports health after a reboot",
                fences_before_boot_.at(slot));
  log_line(formatted("{} {}", devices_[slot].label(), what));
  if (auto stored = set(slot, {std::nullopt, health_of(slot).drained}, EventKind::resumed, what); !stored)
    log_line(stored.error().message);
}

void HealthWatch::on_unreachable(DeviceSlot slot) {
  if (fences_before_boot_.contains(slot)) leases_.set_health(slot, health_of(slot));
}

Result<DeviceSet> HealthWatch::named_by(std::string_view list) const {
  DeviceSet named;
  for (const std::string_view name : split(list, ',')) {
    const auto slots = devices_.find_all(trim(name));
    if (!slots && trim(name) != "all") return fail(slots.error());
    for (DeviceSlot slot = 0; slot < devices_.size(); ++slot) {
      if (slots ? std::ranges::count(*slots, slot) > 0 : devices_[slot].present) named.set(slot);
    }
  }
  return named;
}

Result<> HealthWatch::change(const SetDevice& request, Uid by) {
  const auto named = named_by(request.device);
  if (!named) return fail(named.error());
  Result<> outcome;
  for (DeviceSlot slot = 0; slot < devices_.size(); ++slot) {
    if (!named->test(slot)) continue;
    DeviceHealth health = health_of(slot);
    if (request.drain) health.drained = true;
    if (!request.drain) health.resume();
    if (health == health_of(slot)) continue;
    if (request.drain) drain_authors_[slot] = by;
    const EventKind kind = request.drain ? EventKind::drained : EventKind::resumed;
    if (auto stored = set(slot, health, kind, formatted("was {} by {}", to_string(kind), user_in_words(by)));
        !stored)
      outcome = std::move(stored);
  }
  return outcome;
}

}  // namespace berth
