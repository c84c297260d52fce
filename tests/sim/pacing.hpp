// The simulated jobs' loads and cores, and the check of paced grants.
#pragma once

#include <array>

#include "checker.hpp"
#include "scheduler/appetites.hpp"
#include "world.hpp"

namespace berth::sim {

constexpr std::array<std::uint32_t, 3> kLoadsOfKinds{15, 60, 100};
constexpr std::uint32_t kHostCpus = 6;

inline std::uint32_t true_load(const Pace& pace) {
  return pace.kind == 0 ? pace.expected.load_percent.value_or(0) : kLoadsOfKinds.at(pace.kind - 1);
}

inline bool is_on(const PlacedLease& lease, DeviceSlot device) {
  return std::ranges::count(lease.holds, device, &Hold::device) > 0;
}

/// A foreign program keeps its card fully busy. Only the jobs that have a kind are measured.
inline LoadReading look_at_loads(const World& world, DeviceSlot device) {
  std::uint32_t wanted = world.cards[device].foreign > 0 ? 100 : 0;
  for (const auto& [id, job] : world.jobs)
    wanted += is_on(job.lease, device) ? true_load(job.lease.terms.pace) : 0;
  LoadReading reading{std::min(wanted, 100U)};
  for (const auto& [id, job] : world.jobs) {
    const Pace& pace = job.lease.terms.pace;
    if (!is_on(job.lease, device) || pace.kind == 0) continue;
    reading.leases.push_back({id, true_load(pace) * 100 / std::max(wanted, 100U)});
    if (world.cards[device].blind) reading.leases.back().percent.reset();
  }
  return reading;
}

/// Each job that has a kind uses one core and 1G, and the host has 8G.
inline HostReading look_at_host(const World& world, Duration since_last) {
  HostReading reading{kHostCpus, 8 * kGiB};
  for (const auto& [id, job] : world.jobs) {
    if (job.lease.terms.pace.kind == 0) continue;
    reading.leases.emplace_back(id, HostUse{std::min(since_last, world.now - job.lease.started), {}, kGiB});
    reading.spare_ram = less(reading.spare_ram, kGiB);
  }
  return reading;
}

/// Known loads stay within max_load, unless the job is the only one that its group has within its reach.
inline void check_paced_grant(const World& world, const PlacedLease& lease) {
  const auto is_users = [&](const auto& entry) {
    const PlacedLease& other = entry.second.lease;
    return other.terms.party() == lease.terms.party() && other.terms.group == lease.terms.group &&
           other.terms.pace.is_paced && other.terms.pace.kind == 0 && is_on(other, lease.holds[0].device);
  };
  if (lease.terms.pace.kind != 0 || std::ranges::none_of(world.jobs, is_users)) return;
  std::uint32_t known = true_load(lease.terms.pace);
  for (const auto& [id, job] : world.jobs) {
    const Terms& terms = job.lease.terms;
    if (is_on(job.lease, lease.holds[0].device) && terms.pace.kind == 0 &&
        (!terms.preemptible || lease.terms.preemptible))
      known += true_load(terms.pace);
  }
  if (known > world.policy.max_load) throw Violation(formatted("L{} makes a load of {}%", lease.id, known));
}

}  // namespace berth::sim
