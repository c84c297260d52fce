#include "checker.hpp"

namespace berth::sim {
namespace {

using namespace std::chrono_literals;

void require(bool holds, LeaseId id, std::string_view what) {
  if (!holds) throw Violation(formatted("L{}: {}", id, what));
}

}  // namespace

std::optional<Bytes> Checker::held_on(const PlacedLease& lease, DeviceSlot device) const {
  if (device == world_.ram && lease.ram > 0) return lease.ram;
  for (const Hold& hold : lease.holds) {
    if (hold.device == device) return hold.bytes;
  }
  return std::nullopt;
}

void Checker::on_reading_begun(DeviceSlot device) {
  cards_[device].began = world_.now;
  cards_[device].released_during.clear();
}

void Checker::on_reading_ended(DeviceSlot device, const std::optional<Reading>& reading) {
  Card& card = cards_[device];
  card.reading = reading;
  card.ended = world_.now;
  card.reading_took = card.ended - card.began;
  if (reading)
    std::erase_if(card.released,
                  [&](const auto& entry) { return !card.released_during.contains(entry.first); });
}

void Checker::on_release(const PlacedLease& lease) {
  for (DeviceSlot device = 0; device < cards_.size(); ++device) {
    const auto bytes = held_on(lease, device);
    if (!bytes) continue;
    cards_[device].released[lease.id] = *bytes;
    cards_[device].released_during.insert(lease.id);
  }
}

void Checker::on_restart() {
  cards_.assign(cards_.size(), {});
  passes_.clear();
  watched_.clear();
}

Checker::Signed Checker::capacity(DeviceSlot device) const {
  const World::Card& card = world_.cards[device];
  const DevicePolicy& policy = world_.device_policy;
  return std::min(static_cast<Signed>(card.total - card.driver_reserve - policy.headroom),
                  static_cast<Signed>(static_cast<double>(card.total) * policy.capacity_fraction));
}

// By the last reading. A released lease stays charged until a reading that began after its release has ended.
Checker::Signed Checker::available(DeviceSlot device) const {
  const Card& card = cards_[device];
  std::map<LeaseId, Bytes> charges = card.released;
  for (const auto& [id, job] : world_.jobs) {
    if (const auto bytes = held_on(job.lease, device)) charges[id] = *bytes;
  }
  Signed reserved = 0;
  for (const auto& [id, bytes] : charges) reserved += static_cast<Signed>(bytes);
  auto unattributed = static_cast<Signed>(card.reading->used);
  const auto allowance = static_cast<Signed>(world_.device_policy.desktop_allowance);
  // The most generous view that could be true: all that is used, up to their sizes, is the leases'.
  if (card.reading->blind) return capacity(device) - std::max(reserved + allowance, unattributed);

  Signed charged = reserved;
  for (const auto& use : card.reading->leases) {
    if (!charges.contains(use.lease)) continue;
    // What an ended job had beyond its lease is nobody's now, like any foreign memory.
    const Bytes own = world_.jobs.contains(use.lease) ? use.bytes : std::min(use.bytes, charges[use.lease]);
    unattributed -= static_cast<Signed>(own);
    charged += static_cast<Signed>(less(own, charges[use.lease]));
  }
  return capacity(device) - charged - std::max(unattributed, allowance);
}

void Checker::check_exclusion(const PlacedLease& lease, DeviceSlot device) const {
  size_t jobs = 0;
  for (const auto& [id, job] : world_.jobs) {
    if (!held_on(job.lease, device)) continue;
    ++jobs;
    require(!job.lease.terms.exclusive && !lease.terms.exclusive, lease.id,
            "an exclusive lease shares a device");
  }
  const DevicePolicy& policy = world_.device_policy;
  require(policy.max_jobs == 0 || jobs < policy.max_jobs, lease.id, "over the job cap");
  const Reading& reading = *cards_[device].reading;
  require(reading.compute_mode != ComputeMode::prohibited, lease.id, "on a prohibited device");
  require(reading.compute_mode == ComputeMode::shared || jobs == 0, lease.id,
          "beside another on an exclusive-process device");
  if (!lease.terms.exclusive) return;
  const Bytes unlisted =
      less(reading.used, reading.blind ? 0 : reading.others[0].bytes + reading.others[1].bytes);
  const Bytes unseen_desktop = unlisted <= 4 * kGiB ? unlisted : 0;
  const Bytes graphics = reading.blind ? 0 : reading.others[1].bytes;
  require(reading.used <= std::max(graphics + unseen_desktop + policy.idle_foreign, policy.desktop_allowance),
          lease.id, "exclusive on a device that is in use");
}

// Only where the earlier request could start on that device once it is empty.
void Checker::check_strict_order(const Request& granted, DeviceSlot device) const {
  // Its turn came when jobs were preempted for it.
  if (const auto claim = claims_.find(granted.id); claim != claims_.end() && held_on(claim->second, device))
    return;
  for (const auto& [id, other] : world_.waiting) {
    const bool outranked = other.terms.uid == granted.terms.uid && other.priority < granted.priority;
    const bool could_use =
        other.allowed[device] && other.device_count == 1 && other.terms.size.unit == Size::Unit::bytes &&
        static_cast<Signed>(other.terms.size.amount + world_.device_policy.desktop_allowance) <=
            capacity(device);
    require(other.arrival() >= granted.arrival() || outranked || !could_use ||
                other.terms.preemptible != granted.terms.preemptible,
            granted.id, formatted("passed L{} under strict order", id));
  }
}

// Only where the answer is plain: the more urgent request needs all of the only cards that it can use.
void Checker::check_priority(const Request& granted, const std::set<DeviceSlot>& devices) const {
  // Its start was promised before.
  if (claims_.contains(granted.id) || watched_.contains(granted.id)) return;
  for (const auto& [id, other] : world_.waiting) {
    if (!World::outranks(other, granted) || !other.terms.exclusive || claims_.contains(id)) continue;
    std::set<DeviceSlot> usable;
    for (DeviceSlot device = 0; device < cards_.size(); ++device) {
      if (other.allowed[device] && device != world_.ram) usable.insert(device);
    }
    const auto is_needed = [&](DeviceSlot device) { return usable.contains(device); };
    require(usable.size() > other.device_count || std::ranges::none_of(devices, is_needed), granted.id,
            formatted("takes memory that L{} needs, which has a higher priority", id));
  }
}

// Only where the answer is plain: a request of another group would have fitted wherever this one did.
void Checker::check_turn_of_group(const Request& granted) {
  const Uid uid = granted.terms.uid;
  const auto held_by = [&](GroupKey group) {
    Bytes held = 0;
    for (const auto& [id, job] : world_.jobs) {
      if (job.lease.terms.uid != uid || job.lease.terms.group != group) continue;
      for (const Hold& hold : job.lease.holds) held += hold.bytes;
    }
    return held;
  };
  const auto fits_as_well = [&](const Request& other) {
    return other.allowed == granted.allowed && other.device_count == granted.device_count &&
           other.ram <= granted.ram && other.terms.time_limit <= granted.terms.time_limit &&
           other.terms.size.unit == granted.terms.size.unit &&
           other.terms.size.amount <= granted.terms.size.amount &&
           (granted.terms.exclusive || !other.terms.exclusive);
  };
  // A protected request starts out of turn.
  const Passes& passes = passes_[granted.id];
  const bool may_be_protected = passes.own + passes.by_others >= world_.policy.max_overtakes;
  size_t& own_last = last_grants_[{uid, granted.terms.group}];
  for (const auto& [id, other] : world_.waiting) {
    if (may_be_protected || other.terms.uid != uid || other.terms.group == granted.terms.group ||
        other.priority != granted.priority || !fits_as_well(other))
      continue;
    ++turns_judged_;
    const Bytes own = held_by(granted.terms.group);
    const Bytes theirs = held_by(other.terms.group);
    const size_t their_last = last_grants_[{uid, other.terms.group}];
    require(own < theirs || (own == theirs && (their_last == 0 || own_last < their_last)), granted.id,
            formatted("took the turn of the group of L{}", id));
  }
  own_last = ++grants_;
}

bool Checker::is_within_quota(const PlacedLease& wanted) const {
  if (wanted.terms.preemptible) return true;
  const Uid uid = wanted.terms.uid;
  const Quota& quota = world_.quotas.of(uid);
  std::vector<const PlacedLease*> leases{&wanted};
  for (const auto& [id, job] : world_.jobs) {
    if (job.lease.terms.uid == uid && !job.lease.terms.preemptible) leases.push_back(&job.lease);
  }
  Bytes vram = 0;
  Bytes ram = 0;
  std::set<DeviceSlot> devices;
  for (const PlacedLease* lease : leases) {
    ram += lease->ram;
    for (const auto& [device, bytes] : lease->holds) {
      vram += bytes;
      devices.insert(device);
    }
  }
  return vram <= quota.vram && ram <= quota.ram && devices.size() <= quota.gpus &&
         leases.size() <= quota.jobs;
}

void Checker::check_room(const PlacedLease& lease, DeviceSlot device, Bytes bytes) const {
  const LeaseId id = lease.id;
  // Only a lease of several cards may stand on an older reading, and only beside a card that is slow.
  const Duration slowest = std::ranges::max(cards_, {}, &Card::reading_took).reading_took;
  const Duration allowance = lease.holds.size() > 1 && slowest > 150ms ? 2 * slowest : Duration();
  require(cards_[device].reading.has_value(), id, "on a device with no good reading");
  require(world_.now - cards_[device].ended <= 250ms + allowance, id, "on a stale reading");
  require(bytes > 0 && static_cast<Signed>(bytes) <= available(device), id,
          formatted("{} granted with {} available", bytes, available(device)));
}

void Checker::count_passes(const Request& granted, const std::set<DeviceSlot>& devices) {
  for (const auto& [id, other] : world_.waiting) {
    if (other.terms.preemptible != granted.terms.preemptible) continue;
    Passes& passes = passes_[id];
    const bool is_own = other.terms.uid == granted.terms.uid;
    if (is_own) passes.surely_by_others = 0;
    const auto is_allowed = [&other = other](DeviceSlot device) { return other.allowed[device]; };
    const bool shares_a_quota = is_own && world_.quotas != Quotas();
    if (!shares_a_quota && std::ranges::none_of(devices, is_allowed) && (other.ram == 0 || granted.ram == 0))
      continue;
    const bool is_own_group = is_own && other.terms.group == granted.terms.group;
    if (is_own_group && other.arrival() < granted.arrival() && other.priority >= granted.priority)
      ++passes.own;
    if (!is_own_group) ++passes.by_others;
    if (!is_own && other.arrival() < granted.arrival()) ++passes.surely_by_others;
  }
  passes_.erase(granted.id);
}

void Checker::check_grant(const PlacedLease& lease) {
  const Request& request = world_.waiting.at(lease.id);
  std::set<DeviceSlot> devices;
  for (const auto& [device, bytes] : lease.holds) {
    devices.insert(device);
    require(request.allowed[device] && device != world_.ram, lease.id, "on a device that it did not allow");
    require(request.terms.size.unit == Size::Unit::share || bytes == request.terms.size.amount, lease.id,
            "of the wrong size");
    require(world_.cards[device].health == DeviceHealth(), lease.id, "on a fenced or drained device");
    require(!world_.gate_closed || request.ignores_gate, lease.id, "through a closed gate");
    check_room(lease, device, bytes);
    check_exclusion(lease, device);
    if (steady_ && world_.policy.max_overtakes == 0) check_strict_order(request, device);
  }
  if (steady_ && world_.policy.max_overtakes != 0) check_priority(request, devices);
  require(devices.size() == request.device_count && lease.holds.size() == devices.size(), lease.id,
          "on the wrong number of devices");
  require(lease.ram == request.ram, lease.id, "with the wrong amount of host memory");
  if (lease.ram > 0) check_room(lease, *world_.ram, lease.ram);
  require(is_within_quota(lease), lease.id, "over its user's quota");
  // Where jobs are preempted, a claim counts as held, and can be made and taken up unseen in one round.
  if (steady_ && world_.policy.max_preempt_grace == 0s) check_turn_of_group(request);
  count_passes(request, devices);
}

void Checker::check_refusal(const Request& request) const {
  const Quota quota = request.terms.preemptible ? Quota() : world_.quotas.of(request.terms.uid);
  const auto allowance = static_cast<Signed>(world_.device_policy.desktop_allowance);
  if (request.device_count > quota.gpus || request.ram > quota.ram) return;
  if (request.ram > 0 && static_cast<Signed>(request.ram) + allowance > capacity(*world_.ram)) return;
  size_t large_enough = 0;
  const Bytes least = request.terms.size.unit == Size::Unit::bytes ? request.terms.size.amount : 1;
  for (DeviceSlot device = 0; device < cards_.size(); ++device) {
    const bool fits = static_cast<Signed>(least + world_.device_policy.desktop_allowance) <= capacity(device);
    // An exclusive lease counts as all that it keeps from others.
    const Size counted = request.terms.exclusive ? Size() : request.terms.size;
    const Bytes most = counted.unit == Size::Unit::bytes
                           ? least
                           : static_cast<Bytes>(capacity(device) - allowance) * counted.amount / kWholeShare;
    if (device == world_.ram || most * request.device_count > quota.vram) continue;
    if (request.allowed[device] && fits && !world_.cards[device].health.fence) ++large_enough;
  }
  require(large_enough < request.device_count, request.id, "refused, though it could fit");
}

void Checker::check_protections(const std::vector<Protection>& protections,
                                const std::map<LeaseId, PlacedLease>& claims) {
  claims_ = claims;
  for (const auto& [id, claim] : claims) passes_[id].has_had_its_turn = true;
  std::erase_if(watched_, [&](const auto& entry) {
    const bool ended = std::ranges::count(protections, entry.first, &Protection::request) == 0;
    require(!ended || !steady_ || !world_.waiting.contains(entry.first), entry.first, "lost its protection");
    return ended;
  });
  for (const Protection& protection : protections) {
    const auto [entry, is_new] = watched_.try_emplace(protection.request);
    Watched& watched = entry->second;
    const Request& request = world_.waiting.at(protection.request);
    PlacedLease wanted{.terms = request.terms, .ram = request.ram};
    for (DeviceSlot device = 0; device < cards_.size(); ++device) {
      if (protection.devices[device])
        wanted.holds.push_back(
            {device, request.terms.size.unit == Size::Unit::bytes ? request.terms.size.amount : 1});
    }
    require(is_within_quota(wanted), request.id, "protects though it is over its user's quota");
    if (is_new) {
      ++protections_seen_;
      for (const auto& [id, claim] : claims) {
        if (id != request.id) watched.elders.insert(id);
        if (claim.terms.time_limit != kForever)
          watched.limits_end = std::max(watched.limits_end, claim.started + claim.terms.time_limit);
      }
      // Younger requests that started while a preempted job ran count as having passed it.
      require(passes_[request.id].own + passes_[request.id].by_others >= world_.policy.max_overtakes ||
                  world_.requeued.contains(request.id),
              protection.request, "protected too soon");
      for (const auto& [id, job] : world_.jobs) {
        const auto is_protected = [&](const Hold& hold) { return protection.devices[hold.device]; };
        // A preemptible job is no excuse for keeping it waiting.
        if (job.lease.terms.preemptible ||
            (std::ranges::none_of(job.lease.holds, is_protected) && (request.ram == 0 || job.lease.ram == 0)))
          continue;
        watched.elders.insert(id);
        const Time limit_ends = after(job.lease.started, job.lease.terms.time_limit);
        if (limit_ends != kNever) watched.limits_end = std::max(watched.limits_end, limit_ends);
      }
    }
    if (!steady_ || request.terms.preemptible) continue;
    // The bound, with two seconds for the readings that must follow the last exit, and the grace of those
    // that are then preempted.
    if (std::ranges::any_of(watched.elders,
                            [&](LeaseId id) { return world_.jobs.contains(id) || claims.contains(id); })) {
      watched.limits_end = std::max(watched.limits_end, world_.now);
    }
    require(
        watched.elders.empty() || world_.now <= watched.limits_end + 2s + 2 * world_.policy.max_preempt_grace,
        protection.request, "waits past its bound");
  }
  if (!steady_ || world_.policy.max_overtakes == 0 || !protections.empty()) return;
  for (const auto& [id, request] : world_.waiting) {
    // On identical cards, every allowed device is one that it could use.
    require(passes_[id].own + passes_[id].surely_by_others < world_.policy.max_overtakes ||
                passes_[id].has_had_its_turn || world_.is_outranked(request),
            id, "starves with no protection");
  }
}

}  // namespace berth::sim
