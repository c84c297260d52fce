#include "scheduler/packing_rules.hpp"

#include <algorithm>

namespace berth {
namespace {

constexpr std::uint64_t kFirstJobsPerCard = 2;
// Jobs that end before they have shown anything let this many run on a card, or as many as there are cores.
constexpr std::uint64_t kBriefJobsPerCard = 8;
// A job that wants less of a card or of a core than this is in nobody's way.
constexpr std::uint32_t kNegligiblePercent = 10;
constexpr std::uint32_t kBusyPercent = 90;

// The next job's peak may be somewhat higher than any so far.
Bytes with_a_tenth_more(Bytes bytes) { return bytes + bytes / 10; }

Duration saturating_sum(Duration one, Duration other) {
  return one >= kMaxDuration || other >= kMaxDuration ? kForever : one + other;
}

}  // namespace

PackingRules::PackingRules(const SchedulerState& state, const Lane& lane, Time now)
    : state_(state),
      key_(lane.key()),
      now_(now),
      wanted_(state.appetites.expected_of(key_.uid, key_.pace)),
      rest_of_sweep_(lane.first().rest_of_sweep),
      cards_(state.ledgers.size()) {
  for (const auto& [id, lease] : state.leases) count_lease(lease);
  // Lighter jobs would otherwise take each bit of room as it comes free, and these would wait for ever.
  std::map<LeaseId, DeviceSet> ahead;
  for (const PriorityHold& hold : state.priority_holds) {
    if (hold.outranks(key_)) ahead[hold.waiter].set(hold.device);
  }
  for (const Protection& protection : state.protections) {
    const Lane::Key& its = state.queue.find(protection.request)->lane->key();
    if (protection.is_preemptible != key_.preemptible ||
        (its.uid == key_.uid && its.priority < key_.priority))
      continue;
    // Those that were protected later are behind it, or each could wait for the other.
    if (its == key_) break;
    ahead[protection.request] = protection.devices;
  }
  for (const auto& [waiter, devices] : ahead) count_waiter(waiter, devices);
}

// Until a job of the kind has settled or ended, an unknown load counts as half of max_load. Then it is zero.
std::uint32_t PackingRules::load_or_guess(std::optional<std::uint32_t> load, Uid uid,
                                          const Pace& pace) const {
  const Appetites::Kind* kind = state_.appetites.kind_of(uid, pace);
  const bool is_untried = pace.is_paced && kind != nullptr && !kind->has_been_tried;
  return load.value_or(is_untried ? state_.policy.max_load / kFirstJobsPerCard : 0);
}

void PackingRules::count_lease(const PlacedLease& lease) {
  const Terms& terms = lease.terms;
  const Appetites::Portion portion = state_.appetites.portion_of(lease, now_);
  ram_to_come_ =
      std::min(ram_to_come_ + (lease.ram > 0 ? portion.ram_to_come : with_a_tenth_more(portion.ram_to_come)),
               kMaxBytes);
  has_learned_ram_ = has_learned_ram_ || (lease.ram == 0 && portion.ram_to_come > 0);
  // A preemptible job runs on what others leave, so its load and cores keep no ordinary job waiting.
  if (terms.preemptible && !key_.preemptible) return;

  const bool is_own = terms.party() == key_.party() && terms.group == key_.group && terms.pace.is_paced &&
                      !is_elsewhere(lease.id);
  const bool is_alike = is_own && terms.pace.kind == key_.pace.kind;
  has_job_ = has_job_ || is_own;
  has_job_on_cores_ =
      has_job_on_cores_ || (is_own && (!portion.has_settled || portion.cpu_percent >= kNegligiblePercent));
  if (is_alike) ++(portion.has_settled ? settled_ : unsettled_);
  cpu_percent_ += portion.cpu_percent;
  if (terms.uid == key_.uid && terms.pace.usable_cpus == key_.pace.usable_cpus)
    confined_cpu_percent_ += portion.cpu_percent;
  const std::uint32_t load = load_or_guess(portion.load_percent, terms.uid, terms.pace);
  for (const Hold& hold : lease.holds) {
    Card& card = cards_[hold.device];
    has_job_within_reach_ = has_job_within_reach_ || (is_own && load > 0 && key_.usable[hold.device]);
    ++card.jobs;
    card.load_percent += load;
    if (!is_alike) card.is_wanted_by_others = true;
    if (is_alike && !portion.has_settled) ++card.unsettled;
    if (load > 0) card.work_left = saturating_sum(card.work_left, portion.work_left);
  }
}

void PackingRules::count_waiter(LeaseId waiter, const DeviceSet& devices) {
  const Request& request = state_.queue.find(waiter)->request;
  const Pace& pace = request.terms.pace;
  if (!pace.is_paced || request.has_claim) return;
  const Appetite appetite = state_.appetites.expected_of(request.terms.uid, pace);
  const std::uint32_t cpu_percent = std::max(appetite.cpu_percent, 100 * pace.cpus);
  cpu_percent_ += cpu_percent;
  if (request.terms.uid == key_.uid && pace.usable_cpus == key_.pace.usable_cpus)
    confined_cpu_percent_ += cpu_percent;
  if (request.ram == 0) ram_to_come_ = std::min(ram_to_come_ + with_a_tenth_more(appetite.ram), kMaxBytes);
  for (DeviceSlot device = 0; device < cards_.size(); ++device) {
    if (!devices[device]) continue;
    cards_[device].load_percent += load_or_guess(appetite.load_percent, request.terms.uid, pace);
    cards_[device].work_left = kForever;
    cards_[device].is_wanted_by_others = true;
  }
}

std::optional<Crowding> PackingRules::lack_of_ram() const {
  const std::optional<Bytes> spare = state_.appetites.spare_ram(now_);
  // If every job has given --ram, the ledger of host memory has checked this already.
  if (!has_job_ || (key_.ram > 0 && !has_learned_ram_)) return std::nullopt;
  const Bytes wanted = key_.ram > 0 ? key_.ram : with_a_tenth_more(wanted_.ram);
  if (!spare)
    return wanted > 0 && state_.policy.settle_time != Duration() ? std::optional(Crowding()) : std::nullopt;
  if (*spare > 0 && wanted + ram_to_come_ <= *spare) return std::nullopt;
  return Crowding{WaitReason::ram, wanted, ram_to_come_, *spare};
}

std::optional<Crowding> PackingRules::lack_of_cpus(const Card& card) const {
  const bool is_reserved = key_.pace.cpus > 0;
  const std::uint32_t wanted = is_reserved ? 100 * key_.pace.cpus : wanted_.cpu_percent;
  // A card is not left empty for a guess about the cores.
  if (wanted < kNegligiblePercent || !has_job_on_cores_ || (card.jobs == 0 && !is_reserved))
    return std::nullopt;
  for (const auto& [taken, cpus] : {std::pair(cpu_percent_, state_.appetites.host_cpus()),
                                    std::pair(confined_cpu_percent_, key_.pace.usable_cpus)}) {
    // Measured figures are rough, and a little too much keeps every core busy.
    const std::uint64_t limit = std::uint64_t{100} * cpus;
    if (cpus != 0 && taken + wanted > limit + (is_reserved ? 50 : limit / 4))
      return Crowding{WaitReason::cpus, wanted, taken, limit};
  }
  return std::nullopt;
}

// Each job that has settled, or has ended after real work, lets two more start.
std::optional<Crowding> PackingRules::lack_of_figures(const Card& card) const {
  const Appetites::Kind* kind = state_.appetites.kind_of(key_.uid, key_.pace);
  if (kind == nullptr || card.unsettled < kFirstJobsPerCard) return std::nullopt;
  const std::uint64_t most_brief =
      std::max<std::uint64_t>(kBriefJobsPerCard * key_.usable.count(), key_.pace.usable_cpus);
  const std::uint64_t limit = 2 * (settled_ + kind->examples) + std::min(2 * kind->others_ended, most_brief);
  if (unsettled_ < limit) return std::nullopt;
  return Crowding{WaitReason::measuring, 0, unsettled_, limit};
}

// A sweep's last few light jobs would leave the cards mostly idle for a whole run if they waited their turn.
// They join only a card that the sweep has to itself, so that nobody else pays for that.
bool PackingRules::finishes_sweep_sooner(const Card& card, std::uint32_t wanted) const {
  const std::uint64_t extra_load = state_.policy.max_load / 2;
  return rest_of_sweep_ > 0 && rest_of_sweep_ <= key_.usable.count() * (extra_load / wanted) &&
         !card.is_wanted_by_others && card.load_percent + wanted <= state_.policy.max_load + extra_load;
}

std::optional<Crowding> PackingRules::crowding_on(DeviceSlot device) const {
  if (const auto lack = lack_of_ram()) return lack;
  const Card& card = cards_[device];
  if (const auto lack = lack_of_cpus(card)) return lack;
  if (const auto lack = lack_of_figures(card)) return lack;
  if (!has_job_within_reach_ || card.jobs == 0) return std::nullopt;

  const std::uint32_t foreign = state_.appetites.foreign_load(device, now_);
  const std::uint32_t wanted = load_or_guess(wanted_.load_percent, key_.uid, key_.pace);
  const std::uint64_t taken = card.load_percent + foreign;
  if (wanted == 0 || taken + wanted <= state_.policy.max_load) return std::nullopt;
  // A job that never starts is never measured, so a guess about it keeps it only from a card that is full.
  if (!wanted_.load_percent && taken < state_.policy.max_load) return std::nullopt;
  // The figures of several jobs that differ, or that work in bursts, add up to a poor guess. If the card
  // is seen to stand idle all the same, one more starts.
  if (key_.pace.kind != 0 && card.jobs >= 2 && card.unsettled == 0 &&
      state_.appetites.recent_load(device, now_).value_or(100) <
          std::min(kBusyPercent, state_.policy.max_load * 3 / 5))
    return std::nullopt;
  if (foreign == 0 && wanted_.load_percent && finishes_sweep_sooner(card, wanted)) return std::nullopt;
  // It can load its data while the others finish. The extra quarter allows for jobs that differ.
  if (foreign == 0 && wanted_.preparation > Duration() &&
      card.work_left <= wanted_.preparation + wanted_.preparation / 4)
    return std::nullopt;
  if (!wanted_.load_percent && card.unsettled > 0) return Crowding{WaitReason::measuring, 0, unsettled_, 0};
  return Crowding{WaitReason::load, wanted, taken, state_.policy.max_load};
}

std::uint32_t PackingRules::busyness(const SchedulerState& state, DeviceSlot device, size_t more_jobs,
                                     Time now) {
  constexpr std::uint32_t kStepPercent = 25;
  constexpr std::uint32_t kUnknownPercent = 75;
  if (!state.appetites.is_in_use()) return 0;
  auto load =
      static_cast<std::uint32_t>(state.appetites.foreign_load(device, now) + more_jobs * kUnknownPercent);
  for (const Ledger::Account& account : state.ledgers[device].accounts()) {
    const PlacedLease* lease = state.lease(account.lease);
    if (lease != nullptr)
      load += state.appetites.portion_of(*lease, now).load_percent.value_or(kUnknownPercent);
  }
  return (load + kStepPercent / 2) / kStepPercent;
}

}  // namespace berth
