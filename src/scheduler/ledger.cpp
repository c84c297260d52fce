#include "scheduler/ledger.hpp"

#include <algorithm>
#include <utility>

namespace berth {
namespace {

// Memory that outlives its lease for longer than this is there to stay.
constexpr Duration kDepartureTime = std::chrono::seconds(10);

}  // namespace

Ledger::Ledger(std::string name, DevicePolicy policy) : name_(std::move(name)), policy_(policy) {}

Ledger Ledger::fixed(std::string name, Bytes capacity, std::uint32_t max_jobs) {
  Ledger ledger(std::move(name), {.max_jobs = max_jobs});
  ledger.measured_ = false;
  ledger.has_been_read_ = ledger.reachable_ = true;
  ledger.total_ = ledger.usable_ = ledger.capacity_ = capacity;
  return ledger;
}

void Ledger::describe(std::string name, DevicePolicy policy) {
  name_ = std::move(name);
  policy_ = policy;
  update_capacity();
}

void Ledger::update_capacity() {
  const auto allowed = static_cast<Bytes>(static_cast<double>(total_) * policy_.capacity_fraction);
  capacity_ = std::min(less(usable_, policy_.headroom), allowed);
}

void Ledger::open_account(const Account& account) {
  accounts_.push_back(account);
  accounts_.back().use_known = !account.terms.untracked;
  reserved_ += account.reserved;
  charged_ += account.charge();
  if (account.terms.starts_alone) starting_alone_ = account.lease;
  if (account.terms.exclusive) ++exclusive_accounts_;
  if (account.yielded) ++yielded_accounts_;
  if (account.frozen) {
    frozen_ += account.reserved;
    ++frozen_accounts_;
  }
  if (account.terms.size.unit == Size::Unit::share) {
    shares_held_ += account.terms.size.amount;
    shares_reserved_ += account.reserved;
  }
}

Ledger::Account& Ledger::account_of(LeaseId lease) {
  const auto found = std::ranges::find(accounts_, lease, &Account::lease);
  ensure(found != accounts_.end(), "an open account");
  return *found;
}

// Leases that were taken back after a restart can be starting at the same time.
void Ledger::find_starting_alone() {
  const auto found =
      std::ranges::find_if(accounts_, [](const Account& account) { return account.terms.starts_alone; });
  starting_alone_ = found == accounts_.end() ? 0 : found->lease;
}

void Ledger::note_ready(LeaseId lease) {
  account_of(lease).terms.starts_alone = false;
  find_starting_alone();
}

void Ledger::set_yielded(LeaseId lease, bool yielded) {
  Account& account = account_of(lease);
  yielded_accounts_ = yielded_accounts_ - (account.yielded ? 1 : 0) + (yielded ? 1 : 0);
  account.yielded = yielded;
}

void Ledger::set_growth(LeaseId lease, Bytes bytes) {
  Account& account = account_of(lease);
  charged_ -= account.charge();
  account.grown = bytes;
  charged_ += account.charge();
  foreign_ += credit_.limit_to(untracked_room());
}

Ledger::Account Ledger::take_account(LeaseId lease) {
  const Account account = std::exchange(account_of(lease), accounts_.back());
  accounts_.pop_back();
  if (account.terms.starts_alone) find_starting_alone();
  reserved_ -= account.reserved;
  charged_ -= account.charge();
  if (account.terms.exclusive) --exclusive_accounts_;
  if (account.yielded) --yielded_accounts_;
  if (account.frozen) {
    frozen_ -= account.reserved;
    --frozen_accounts_;
  }
  if (account.terms.size.unit == Size::Unit::share) {
    shares_held_ -= account.terms.size.amount;
    shares_reserved_ -= account.reserved;
  }
  return account;
}

void Ledger::close_account(LeaseId lease, Time now) {
  const Account account = take_account(lease);
  if (!measured_) return;
  // Its charge, since it may have grown after it was last observed.
  note_freed(account.charge(), now);
  if (!account.use_known) credit_.on_release(account.reserved, untracked_room(), now);
  credit_.expect_leftovers(account.use_known ? account.charge() : account.observed);
}

void Ledger::cancel_account(LeaseId lease) {
  if (take_account(lease).use_known) return;
  // Growth that passed for this lease's was foreign after all.
  foreign_ += credit_.limit_to(untracked_room());
}

Bytes Ledger::resize_account(LeaseId lease, Size size, Time now) {
  Account account = take_account(lease);
  const Bytes old_charge = account.charge();
  account.terms.resize(size);
  account.reserved = bytes_for(size);
  open_account(account);
  accounts_.back().use_known = account.use_known;
  if (account.charge() < old_charge) note_freed(old_charge - account.charge(), now);
  foreign_ += credit_.limit_to(untracked_room());
  return account.reserved;
}

void Ledger::freeze_account(LeaseId lease) {
  Account& account = account_of(lease);
  if (std::exchange(account.frozen, true)) return;
  frozen_ += account.reserved;
  ++frozen_accounts_;
}

void Ledger::note_freed(Bytes bytes, Time now) {
  if (!measured_) return;
  cooling_since_reading_ = std::min(cooling_since_reading_ + bytes, kMaxBytes);
  departing_ = std::min(departing_ + bytes, kMaxBytes);
  departed_by_ = now + kDepartureTime;
}

void Ledger::disregard_foreign(Bytes bytes) {
  foreign_ = less(foreign_, bytes);
  lasting_foreign_ = less(lasting_foreign_, bytes);
  graphics_ = std::min(graphics_, foreign_);
}

void Ledger::disregard_memory_of(LeaseId lease) {
  Account account = take_account(lease);
  account.reserved = account.observed = account.grown = 0;
  account.terms.size = Size::of_bytes(0);
  account.yielded = true;
  open_account(account);
}

void Ledger::disregard_departing() {
  foreign_ = std::min(foreign_, lasting_foreign_);
  unlisted_ = std::min(unlisted_, lasting_unlisted_);
  graphics_ = std::min(graphics_, foreign_);
}

void Ledger::begin_reading(Time now) {
  reading_began_ = now;
  cooling_before_reading_ = std::min(cooling(), kMaxBytes);
  cooling_since_reading_ = 0;
}

void Ledger::record(const Reading& reading, Time now) {
  has_been_read_ = reachable_ = true;
  reading_time_ = now - reading_began_.value_or(now);
  reading_began_.reset();
  compute_mode_ = reading.compute_mode;
  has_foreign_computing_ = std::ranges::any_of(reading.others, &Reading::OtherUse::computes);
  answered_ = now;
  cooling_before_reading_ = 0;
  total_ = reading.total;
  usable_ = reading.usable;
  used_ = reading.used;
  update_capacity();

  const Bytes unattributed = less(reading.used, observe_leases(reading));
  Bytes listed = 0;
  graphics_ = 0;
  for (const auto& other : reading.others) {
    listed += other.bytes;
    if (other.graphics) graphics_ += other.bytes;
  }
  credit_.observe(reading.others, less(unattributed, listed), untracked_room(), now);
  foreign_ = less(unattributed, credit_.bytes());
  graphics_ = std::min(graphics_, foreign_);
  unlisted_ = std::min(less(unattributed, listed), foreign_ - graphics_);

  if (now >= departed_by_) departing_ = 0;
  lasting_foreign_ = without_departing(foreign_, lasting_foreign_);
  lasting_unlisted_ = without_departing(unlisted_, lasting_unlisted_);
}

// What was there before the last leases ended is not theirs; beyond that, up to `departing_` bytes may be.
Bytes Ledger::without_departing(Bytes now_held, Bytes lasting_before) const {
  return std::max(std::min(lasting_before, now_held), less(now_held, departing_));
}

// Returns all that leases were seen to use. A lease that has ended is not among them: its bytes are foreign.
Bytes Ledger::observe_leases(const Reading& reading) {
  strays_ = reading.leases;
  Bytes observed = 0;
  charged_ = 0;
  for (Account& account : accounts_) {
    const auto use = std::ranges::find(strays_, account.lease, &Reading::LeaseUse::lease);
    const bool listed = use != strays_.end();
    account.observed = listed ? use->bytes : 0;
    account.use_known =
        account.is_claim || (!account.terms.untracked && (listed ? !use->partial : !reading.blind));
    observed += account.observed;
    charged_ += account.charge();
    if (listed) strays_.erase(use);
  }
  stray_bytes_ = 0;
  for (const auto& stray : strays_) stray_bytes_ += stray.bytes;
  return observed + stray_bytes_;
}

void Ledger::record_failure(Time now) {
  reachable_ = false;
  reading_time_ = {};
  reading_began_.reset();
  answered_ = now;
}

DeviceState Ledger::state() const {
  return health_.state() == DeviceState::open && !reachable_ ? DeviceState::unreachable : health_.state();
}

Time Ledger::patience_ends() const { return reading_began_ ? *reading_began_ + kReadingPatience : kNever; }

const Ledger::Account* Ledger::account(LeaseId lease) const {
  const auto found = std::ranges::find(accounts_, lease, &Account::lease);
  return found == accounts_.end() ? nullptr : &*found;
}

Bytes Ledger::untracked_room() const {
  Bytes room = 0;
  for (const Account& account : accounts_) {
    if (!account.use_known) room += account.charge() - account.observed;
  }
  return room;
}

Bytes Ledger::set_aside(Bytes foreign) const { return std::max(foreign, policy_.desktop_allowance); }

Bytes Ledger::background_limit() const {
  const Bytes unseen_desktop = unlisted_ <= kMaxUnlistedBackground ? lasting_unlisted_ : 0;
  return set_aside(graphics_ + unseen_desktop + policy_.idle_foreign);
}

Bytes Ledger::available() const {
  return exclusive_accounts_ > 0 ? 0 : less(capacity_, charged() + set_aside(foreign_));
}

Bytes Ledger::whole() const {
  return less(capacity_,
              std::min(set_aside(foreign_) + stray_bytes_, background_limit()) + held_by_unloaded_servers());
}

// A server keeps its context when it unloads. One that keeps more than that has not really made way.
Bytes Ledger::held_by_unloaded_servers() const {
  constexpr Bytes kMostForContext = 1536 * kMiB;
  Bytes held = 0;
  for (size_t index = 0; yielded_accounts_ > 0 && index < accounts_.size(); ++index) {
    if (accounts_[index].yielded)
      held += std::min({accounts_[index].charge(), kMostForContext, capacity_ / 4});
  }
  return held;
}

bool Ledger::is_idle() const { return foreign_ + stray_bytes_ <= background_limit(); }

bool Ledger::is_at_job_cap() const { return max_jobs() != 0 && jobs() >= max_jobs(); }

bool Ledger::is_shut_by_compute_mode() const {
  if (compute_mode_ != ComputeMode::exclusive_process) return compute_mode_ == ComputeMode::prohibited;
  // Beside a lease, such a process may be that lease's own untracked work.
  return accounts_.empty() && (has_foreign_computing_ || !strays_.empty());
}

bool Ledger::admits_another_job() const {
  return state() == DeviceState::open && !is_shut_by_compute_mode() && !is_at_job_cap() &&
         starting_alone_ == 0;
}

Bytes Ledger::bytes_for(Size size) const {
  return size.unit == Size::Unit::bytes ? size.amount : std::max<Bytes>(1, part_of(whole(), size.amount));
}

std::uint64_t Ledger::in_unit(Size::Unit unit, Bytes bytes) const {
  if (unit == Size::Unit::bytes || bytes == 0) return bytes;
  // Background use wobbles. Without this, a desktop that grew by one byte after the first 50% was granted
  // would keep the second 50% out; instead the second gets what is left.
  const Bytes drift = less(shares_reserved_, part_of(whole(), std::min(shares_held_, kWholeShare)));
  return share_of(whole(), bytes + std::min(drift, bytes / 16));
}

std::uint64_t Ledger::room(Size::Unit unit, bool exclusive, Bytes withheld) const {
  if (!admits_another_job()) return 0;
  if (exclusive && (bars_exclusive(unit) || !is_idle() || withheld > 0)) return 0;
  return in_unit(unit, less(available(), withheld));
}

bool Ledger::is_overbooked() const {
  // A claim keeps memory that others still hold, so it is left out.
  Bytes claimed = 0;
  size_t claims = 0;
  size_t exclusive = 0;
  size_t alone = 0;
  for (const Account& account : accounts_) {
    if (account.is_claim) {
      claimed += account.charge();
      ++claims;
      continue;
    }
    exclusive += account.terms.exclusive ? 1 : 0;
    alone += account.terms.starts_alone ? 1 : 0;
  }
  return lacks_for(0) > claimed || (exclusive > 0 && accounts_.size() - claims - yielded_accounts_ > 1) ||
         alone > 1 || (max_jobs() != 0 && less(jobs(), claims) > max_jobs());
}

bool Ledger::is_lasting(const Account& account, Duration horizon, Time now) {
  if (account.frozen) return true;
  return account.terms.time_limit == kForever && (account.terms.service || now - account.started > horizon);
}

Bytes Ledger::eventually_available(Duration horizon, Time now) const {
  Bytes staying = set_aside(lasting_foreign_);
  size_t staying_jobs = 0;
  for (const Account& account : accounts_) {
    if (!is_lasting(account, horizon, now)) continue;
    if (account.terms.exclusive || (!account.frozen && ++staying_jobs == max_jobs())) return 0;
    staying += account.charge();
  }
  return less(capacity_, staying);
}

std::uint64_t Ledger::eventual_room(Size::Unit unit, bool exclusive, Duration horizon, Time now) const {
  if (state() != DeviceState::open || is_shut_by_compute_mode()) return 0;
  if (exclusive) {
    const auto lasts = [&](const Account& account) { return is_lasting(account, horizon, now); };
    if (lasting_foreign_ > background_limit() || std::ranges::any_of(accounts_, lasts)) return 0;
  }
  return in_unit(unit, eventually_available(horizon, now));
}

}  // namespace berth
