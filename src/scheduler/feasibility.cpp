#include "scheduler/feasibility.hpp"

#include <algorithm>

#include "base/format.hpp"

namespace berth {

// A device that has never been read might be large enough: unknown is not zero.
DeviceSet Feasibility::large_enough_for(const Request& request) const {
  const Size size = request.terms.size;
  const Bytes least = size.unit == Size::Unit::bytes ? size.amount : 1;
  DeviceSet usable;
  for (DeviceSlot device = 0; device < state_.ledgers.size(); ++device) {
    const Ledger& ledger = state_.ledgers[device];
    const Bytes most = less(ledger.ceiling(), ledger.frozen());
    usable[device] =
        request.allowed[device] && device != state_.ram_device && (!ledger.has_been_read() || least <= most);
  }
  return usable;
}

// A share is taken of the ceiling here, so that the answer does not change with background use.
DeviceSet Feasibility::ever_within_quota(const Request& request) const {
  DeviceSet within = DeviceSet().set();
  if (!state_.book.is_active() || request.terms.preemptible) return within;
  const Quota& quota = state_.book.quotas().of(request.terms.uid);
  if (quota.jobs == 0 || request.device_count > quota.gpus || request.ram > quota.ram) return {};
  // An exclusive lease keeps all of its devices from others.
  const Size size = request.terms.exclusive ? Size() : request.terms.size;
  for (DeviceSlot device = 0; device < state_.ledgers.size(); ++device) {
    const Bytes bytes = size.unit == Size::Unit::bytes
                            ? size.amount
                            : std::max<Bytes>(1, part_of(state_.ledgers[device].ceiling(), size.amount));
    within[device] = bytes <= quota.vram / request.device_count;
  }
  return within;
}

Result<> Feasibility::check_possible(const Request& request, const DeviceSet& usable) const {
  if (auto possible = check_ram(request); !possible || usable.count() >= request.device_count)
    return possible;
  const DeviceSet large_enough = large_enough_for(request);
  if (large_enough.count() >= request.device_count) {
    const DeviceSet permitted = large_enough & ever_within_quota(request);
    if (permitted.count() < request.device_count) return above_quota(request);
    DeviceSlot device = 0;
    while (!permitted[device] || !state_.fenced[device]) ++device;
    return fail(
        ErrorCode::no_healthy_device,
        "too few devices that could hold it are healthy: {} is fenced for {}; once it is repaired, resume it",
        state_.ledgers[device].name(), *state_.ledgers[device].health().fence);
  }
  std::vector<const Ledger*> allowed;
  for (DeviceSlot device = 0; device < state_.ledgers.size(); ++device) {
    if (request.allowed[device] && device != state_.ram_device) allowed.push_back(&state_.ledgers[device]);
  }
  if (allowed.size() < request.device_count) {
    return fail(ErrorCode::never_fits, "{} devices were asked for, but only {} can be used; ask for fewer",
                request.device_count, allowed.size());
  }
  const std::string size = format_size(request.terms.size);
  for (const Ledger* ledger : allowed) {
    const Bytes wanted = ledger->bytes_for(request.terms.size);
    if (ledger->frozen() == 0 || wanted > ledger->ceiling() || large_enough.any()) continue;
    return fail(ErrorCode::never_fits,
                "{} does not fit beside the {} that frozen grants keep of the {} on {}; release those, or "
                "ask for less",
                size, format_bytes(ledger->frozen()), format_bytes(ledger->ceiling()), ledger->name());
  }
  if (large_enough.any()) {
    return fail(ErrorCode::never_fits,
                "{} devices of {} were asked for, but only {} can hold that; ask for less",
                request.device_count, size, large_enough.count());
  }
  const Ledger& largest = **std::ranges::max_element(allowed, {}, &Ledger::ceiling);
  // In MiB too, since 23.47G and 23.5G both show as 23.5G.
  return fail(ErrorCode::never_fits,
              "{} is more than any device can hold; the largest, {}, holds {}: ask for {}M or less", size,
              largest.name(), format_bytes(largest.ceiling()), largest.ceiling() / kMiB);
}

// A lease that is neither growing nor lasting ends in time, and so does one that has grown. So the growers
// are safe if there is an order in which each finds room while all the later ones still hold what they
// have.
Result<> Feasibility::check_growth(const Request& request) const {
  std::vector<const Request*> growers{&request};
  for (const Lane& lane : state_.queue.lanes()) {
    if (lane.key().alone != 0 && state_.queue.find(lane.key().alone)->request.grows != 0) lane.list(growers);
  }
  if (std::ranges::count(growers, request.grows, &Request::grows) > 1) {
    return fail(ErrorCode::invalid, "{} is already waiting to grow; let that end first",
                format_lease_id(request.grows));
  }
  const auto can_go_first = [&](const Request* grower) {
    return std::ranges::all_of(state_.leases.at(grower->grows).holds, [&](const Hold& hold) {
      const Ledger& ledger = state_.ledgers[hold.device];
      const Bytes needed = ledger.bytes_for(grower->terms.size);
      Bytes room = ledger.eventually_available(state_.policy.protect_horizon, request.arrived);
      Bytes held_by_others = 0;
      for (const Request* other : growers) {
        const Ledger::Account* account = ledger.account(other->grows);
        if (account == nullptr) continue;
        if (Ledger::is_lasting(*account, state_.policy.protect_horizon, request.arrived))
          room += account->charge();
        if (other != grower) held_by_others += account->charge();
      }
      // One that would not fit even alone is not waiting for the other growers.
      return needed + held_by_others <= room || needed > room;
    });
  };
  for (auto next = std::ranges::find_if(growers, can_go_first); next != growers.end();
       next = std::ranges::find_if(growers, can_go_first)) {
    growers.erase(next);
  }
  if (growers.size() < 2 || growers[0] != &request) return {};
  return fail(ErrorCode::would_deadlock,
              "{} cannot grow to {}: {} is waiting to grow too, and each would wait for the other; release "
              "it and ask again",
              format_lease_id(request.grows), format_size(request.terms.size),
              format_lease_id(growers[1]->grows));
}

// A lease that waited for its own user's quota could be waiting for another that is waiting to grow.
Result<> Feasibility::check_growth_quota(const Request& request) const {
  if (!state_.book.is_active() || request.terms.preemptible) return {};
  const PlacedLease& lease = state_.leases.at(request.grows);
  Bytes wanted = 0;
  for (const Hold& hold : lease.holds) wanted += state_.ledgers[hold.device].bytes_for(request.terms.size);
  if (wanted <= state_.book.allowance(request.terms.uid, &lease).left.vram) return {};
  return fail(ErrorCode::busy,
              "{} cannot grow to {} within your quota: you hold {}; release another lease first",
              format_lease_id(lease.id), format_size(request.terms.size),
              state_.book.describe_use(request.terms.uid));
}

Result<> Feasibility::check_ram(const Request& request) const {
  if (request.ram == 0) return {};
  ensure(state_.ram_device != SchedulerState::kNoDevice, "a device for host memory");
  const Ledger& ledger = state_.ledgers[state_.ram_device];
  if (!ledger.has_been_read() || request.ram <= ledger.ceiling()) return {};
  return fail(ErrorCode::never_fits, "--ram {} is more than {} can hold, {}; ask for {}M or less",
              format_bytes(request.ram), ledger.name(), format_bytes(ledger.ceiling()),
              ledger.ceiling() / kMiB);
}

Failure Feasibility::above_quota(const Request& request) const {
  const Quota& quota = state_.book.quotas().of(request.terms.uid);
  const auto refusal = [](const std::string& what, const std::string& limit, std::string_view remedy) {
    return fail(ErrorCode::never_fits, "{} is over your quota of {}; {}ask an administrator to raise it",
                what, limit, remedy);
  };
  if (quota.jobs == 0) return refusal("any job", "0 jobs", "");
  if (request.device_count > quota.gpus)
    return refusal(formatted("--gpus {}", request.device_count), formatted("{} GPU(s)", quota.gpus),
                   "ask for fewer, or ");
  if (request.ram > quota.ram)
    return refusal(format_bytes(request.ram) + " of host memory", format_bytes(quota.ram),
                   "give a smaller --ram, or ");
  if (request.terms.exclusive && request.terms.size != Size())
    return refusal("an exclusive lease, which counts as all of its GPUs,", format_bytes(quota.vram),
                   "leave --exclusive out, or ");
  const std::string size = request.terms.size == Size() ? "a whole GPU" : format_size(request.terms.size);
  return refusal(request.device_count == 1 ? size : formatted("{} x {}", request.device_count, size),
                 format_bytes(quota.vram), "give a smaller --vram, or ");
}

}  // namespace berth
