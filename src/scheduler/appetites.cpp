#include "scheduler/appetites.hpp"

#include <algorithm>

namespace berth {
namespace {

// Above this, the jobs on a card take turns, and each may get less than it wants.
constexpr std::uint32_t kCrowdedPercent = 90;
constexpr int kSettleTimesOfRecentLoad = 3;
constexpr Duration kOldestUsefulLook = std::chrono::seconds(15);

/// The means of one figure over the running jobs of each kind.
class MeansByKind {
 public:
  void add(Appetites::Kind* kind, std::uint32_t figure) {
    sums_[kind].first += figure;
    ++sums_[kind].second;
  }
  void store_in(auto Appetite::*field) const {
    for (const auto& [kind, sum] : sums_)
      kind->appetite.*field = static_cast<std::uint32_t>(sum.first / sum.second);
  }

 private:
  std::map<Appetites::Kind*, std::pair<std::uint64_t, std::uint64_t>> sums_;
};

}  // namespace

void Appetites::note_request(const Terms& terms) {
  if (terms.pace == Pace()) return;
  is_in_use_ = true;
  if (terms.pace.kind != 0 && settle_ != Duration())
    kinds_.try_emplace({terms.uid, terms.pace.kind}, Kind{terms.pace.expected});
}

UseMeter& Appetites::meter_for(const PlacedLease& lease) {
  is_in_use_ = true;
  return meters_.try_emplace(lease.id, lease.started, settle_).first->second;
}

Appetites::Kind* Appetites::kind_for(const PlacedLease& lease) {
  const auto found = kinds_.find({lease.terms.uid, lease.terms.pace.kind});
  return found == kinds_.end() ? nullptr : &found->second;
}

const Appetites::Kind* Appetites::kind_of(Uid uid, const Pace& pace) const {
  const auto found = kinds_.find({uid, pace.kind});
  return found == kinds_.end() ? nullptr : &found->second;
}

const UseMeter* Appetites::meter_of(LeaseId lease) const {
  const auto found = meters_.find(lease);
  return found == meters_.end() ? nullptr : &found->second;
}

void Appetites::note_loads(DeviceSlot device, const LoadReading& reading, const Leases& leases, Time now) {
  if (settle_ == Duration()) return;
  std::uint32_t of_leases = 0;
  for (const auto& [id, percent] : reading.leases) of_leases += percent.value_or(0);
  const std::uint32_t of_card = std::max(reading.percent.value_or(0), of_leases);

  MeansByKind loads;
  for (const auto& [id, percent] : reading.leases) {
    const auto lease = leases.find(id);
    // A job is taken to load all of its cards alike.
    if (lease == leases.end() || lease->second.holds.empty() || lease->second.holds[0].device != device)
      continue;
    UseMeter& meter = meter_for(lease->second);
    meter.note_load(percent, of_card >= kCrowdedPercent && percent < kCrowdedPercent, now);
    Kind* kind = kind_for(lease->second);
    if (const auto load = kind == nullptr ? std::nullopt : meter.proven_load(kind->appetite.load_percent))
      loads.add(kind, *load);
  }
  loads.store_in(&Appetite::load_percent);

  for (const auto& [id, appetite] : given_) {
    if (std::ranges::count(leases.at(id).holds, device, &Hold::device) > 0)
      of_leases += appetite.load_percent.value_or(0);
  }
  CardLoad& card = card_loads_[device];
  if (now > card.seen + kOldestUsefulLook) card = {.seen = now - settle_};
  const Duration step = now - std::exchange(card.seen, now);
  card.foreign.add(of_card - std::min(of_card, of_leases), step, settle_);
  card.latest = std::min(of_card, 100U);
  if (reading.percent) card.whole.add(card.latest, step, kSettleTimesOfRecentLoad * settle_);
}

void Appetites::note_host(const HostReading& reading, const Leases& leases, Time now) {
  host_cpus_ = reading.cpus;
  spare_ram_ = reading.spare_ram;
  host_seen_ = now;
  MeansByKind cpus;
  for (const auto& [id, use] : reading.leases) {
    const auto lease = leases.find(id);
    if (lease == leases.end() || settle_ == Duration()) continue;
    UseMeter& meter = meter_for(lease->second);
    meter.note_host_use(use, now);
    Kind* kind = kind_for(lease->second);
    if (kind == nullptr) continue;
    kind->seen_ram = std::max(kind->seen_ram, use.ram);
    kind->appetite.ram = std::max(kind->appetite.ram, use.ram);
    if (!meter.has_settled(now)) continue;
    cpus.add(kind, meter.cpu_percent());
    kind->has_been_tried = true;
  }
  cpus.store_in(&Appetite::cpu_percent);
}

std::optional<Appetite> Appetites::lesson_of(const PlacedLease& lease, Time now) const {
  const UseMeter* meter = meter_of(lease.id);
  const Kind* kind = kind_of(lease.terms.uid, lease.terms.pace);
  if (meter == nullptr || kind == nullptr || !meter->is_example(now)) return std::nullopt;
  std::optional<std::uint32_t> load = meter->proven_load(kind->appetite.load_percent);
  if (!load && meter->work() > Duration()) load = kind->appetite.load_percent.value_or(meter->load_got());
  return Appetite{load, meter->cpu_percent(), kind->seen_ram, meter->preparation(), meter->work()};
}

void Appetites::note_end(const PlacedLease& lease, Time now) {
  if (Kind* kind = kind_for(lease)) {
    const std::optional<Appetite> lesson = lesson_of(lease, now);
    if (lesson) kind->appetite = *lesson;
    kind->has_been_tried = true;
    ++(lesson ? kind->examples : kind->others_ended);
  }
  if (const UseMeter* meter = meter_of(lease.id)) spare_ram_ += meter->ram();
  forget(lease.id);
}

void Appetites::forget(LeaseId lease) {
  meters_.erase(lease);
  given_.erase(lease);
}

void Appetites::forget_unused_kinds(const Leases& leases, const std::vector<const Terms*>& waiting,
                                    Time now) {
  const auto keep = [&](const Terms& terms) {
    if (const auto kind = kinds_.find({terms.uid, terms.pace.kind}); kind != kinds_.end())
      kind->second.unused_since.reset();
  };
  for (auto& [name, kind] : kinds_) kind.unused_since = kind.unused_since.value_or(now);
  for (const auto& [id, lease] : leases) keep(lease.terms);
  for (const Terms* terms : waiting) keep(*terms);
  std::erase_if(kinds_,
                [&](const auto& entry) { return now - entry.second.unused_since.value_or(now) > settle_; });
}

Appetite Appetites::expected_of(Uid uid, const Pace& pace) const {
  const Kind* kind = kind_of(uid, pace);
  return kind == nullptr ? pace.expected : kind->appetite;
}

Appetites::Portion Appetites::portion_of(const PlacedLease& lease, Time now) const {
  const Pace& pace = lease.terms.pace;
  if (const auto given = given_.find(lease.id); given != given_.end())
    return {given->second.load_percent, given->second.cpu_percent, given->second.ram};

  const Appetite expected = expected_of(lease.terms.uid, pace);
  const UseMeter unwatched(lease.started, settle_);
  const UseMeter& meter = meters_.contains(lease.id) ? meters_.at(lease.id) : unwatched;
  Portion portion{expected.load_percent, expected.cpu_percent,
                  less(lease.ram > 0 ? lease.ram : expected.ram, meter.ram())};
  if (settle_ != Duration()) {
    portion.has_settled = meter.has_settled(now);
    if (const auto proven = meter.proven_load(expected.load_percent)) {
      portion.load_percent = proven;
    } else if (portion.has_settled) {
      portion.load_percent = std::max(expected.load_percent.value_or(0), meter.load_got());
    }
    if (meter.peak_ram() && (meter.is_idle() || !meter.is_brief(now)))
      portion.cpu_percent = std::max(meter.cpu_percent(), portion.has_settled ? 0 : expected.cpu_percent);
    // Once a job has done much more than the last of its kind, nobody knows when it will end.
    if (expected.work > Duration() && meter.work() <= expected.work + expected.work / 4)
      portion.work_left = std::max(expected.work - meter.work(), Duration());
  }
  portion.cpu_percent = std::max(portion.cpu_percent, 100 * pace.cpus);
  return portion;
}

std::uint32_t Appetites::foreign_load(DeviceSlot device, Time now) const {
  // A desktop's few percent are no reason to hold a job back.
  constexpr std::uint32_t kDesktopPercent = 10;
  const auto found = card_loads_.find(device);
  if (found == card_loads_.end() || now > found->second.seen + kOldestUsefulLook) return 0;
  return found->second.foreign.rounded() < kDesktopPercent ? 0 : found->second.foreign.rounded();
}

std::optional<std::uint32_t> Appetites::recent_load(DeviceSlot device, Time now) const {
  const auto found = card_loads_.find(device);
  if (found == card_loads_.end() || now > found->second.seen + kOldestUsefulLook ||
      found->second.whole.covers == Duration())
    return std::nullopt;
  // The mean lags behind jobs that have only just begun to work.
  return std::max(found->second.whole.rounded(), found->second.latest);
}

std::optional<Bytes> Appetites::spare_ram(Time now) const {
  return now > host_seen_ + kOldestUsefulLook ? std::nullopt : std::optional(spare_ram_);
}

}  // namespace berth
