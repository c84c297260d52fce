#include "broker/readings/host_looks.hpp"

#include <algorithm>

#include "broker/core.hpp"

namespace berth {
namespace {

// The looks at the host take at most this part of one core.
constexpr int kRestPerLookCost = 30;

bool is_measured(const Holding& holding) {
  return holding.record.parent == 0 && holding.record.holder != Holder::manual;
}

// It is often while a start depends on the figures, and otherwise only as often as the record needs.
Duration measuring_interval(const Core& core, Duration for_the_record) {
  const Duration for_packing = std::min(core.config.scheduler.settle_time / 25, for_the_record);
  if (core.scheduler.has_paced_waiter()) return for_packing;
  Duration interval = kForever;
  for (const auto& [id, holding] : core.leases.all()) {
    if (!is_measured(holding)) continue;
    const bool is_young = core.now - holding.record.started < 2 * core.config.scheduler.settle_time;
    interval =
        std::min(interval, holding.record.terms.pace.kind != 0 && is_young ? for_packing : for_the_record);
  }
  return interval;
}

}  // namespace

void begin_host_look(Core& core) {
  HostLooks& looks = core.host_looks;
  if (looks.is_under_way || core.now < looks.rested ||
      core.now < after(looks.last_began, measuring_interval(core, std::chrono::seconds(1))))
    return;
  looks = {true, core.now};
  HostRequest& request =
      core.out.host_look.emplace(HostRequest{{}, core.config.ram_capacity, core.config.devices.roots});
  for (const auto& [id, holding] : core.leases.all()) {
    // The first of a process's leases stands for all of them.
    if (!is_measured(holding) || holding.record.terms.untracked ||
        core.leases.with_siblings(holding)[0] != &holding)
      continue;
    request.jobs.emplace_back(id, tree_of(core, holding, holding.measured.ram_peak.value_or(0)));
  }
}

void on_host_look(Core& core, const std::optional<HostReading>& reading, Duration cost) {
  core.host_looks.is_under_way = false;
  core.host_looks.rested = core.now + kRestPerLookCost * cost;
  if (!reading) return;
  core.scheduler.record_host(*reading, core.now);
  for (const auto& [id, use] : reading->leases) {
    Holding* holding = core.leases.find(id);
    const UseMeter* meter = core.scheduler.appetites().meter_of(id);
    if (holding == nullptr || meter == nullptr) continue;
    holding->measured.mean_cpus = meter->mean_cpus();
    // The readings of the ledger measure those that have reserved host memory.
    if (holding->ram.reserved == 0 && use.ram > holding->measured.ram_peak.value_or(0))
      holding->measured.ram_peak = use.ram;
  }
  core.has_news = core.has_news || core.scheduler.has_paced_waiter();
}

Duration load_interval_for_jobs(const Core& core) {
  return measuring_interval(core, std::chrono::seconds(5));
}

void pass_loads_on(Core& core, DeviceSlot slot) {
  LoadReading reading{core.devices[slot].load_percent};
  for (const auto& [id, holding] : core.leases.all()) {
    const auto use = std::ranges::find(holding.uses, slot, &Holding::Use::device);
    if (holding.record.parent == 0 && use != holding.uses.end())
      reading.leases.push_back({id, use->load_percent});
  }
  core.scheduler.record_loads(slot, reading, core.now);
  for (const LoadReading::LeaseLoad& load : reading.leases) {
    if (const UseMeter* meter = core.scheduler.appetites().meter_of(load.lease))
      core.leases.find(load.lease)->measured.mean_load_percent = meter->mean_load_percent();
  }
}

}  // namespace berth
