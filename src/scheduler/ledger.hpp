#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "berth/health.hpp"
#include "scheduler/reading.hpp"
#include "scheduler/untracked_credit.hpp"

namespace berth {

/// A grant needs a reading that ended at most this long ago.
constexpr Duration kMaxReadingAge = std::chrono::milliseconds(250);
/// How long requests wait for one slow device before they are placed without it.
constexpr Duration kReadingPatience = std::chrono::milliseconds(150);
/// Up to this much memory that the driver ties to no process is taken for a desktop that cannot be seen from
/// here, such as Windows' under WSL2 or the host's in a container.
constexpr Bytes kMaxUnlistedBackground = 4 * kGiB;

struct DevicePolicy {
  Bytes headroom = 0;
  double capacity_fraction = 1.0;
  Bytes desktop_allowance = 0;
  Bytes idle_foreign = 0;
  /// Zero is no cap.
  std::uint32_t max_jobs = 0;
};

/// Who holds what on one device, and what is left. docs/internals/scheduler.md has the formulas.
class Ledger {
 public:
  struct Account {
    LeaseId lease = 0;
    Terms terms;
    Bytes reserved = 0;
    Bytes observed = 0;
    /// False if `observed` is only a floor.
    bool use_known = true;
    Time started;
    /// Counts grants: a later lease has a larger number.
    std::uint64_t admission = 0;

    /// It is a server that has unloaded, so a whole GPU can be had beside it.
    bool yielded = false;
    /// What its job has been allowed to hold, if that is more than is reserved. No reading need show it yet.
    Bytes grown = 0;
    Time expected_end = kNever;
    /// Its work has ended and its memory stays: it is lasting, and is not a job.
    bool frozen = false;
    /// It only keeps memory for a waiter, and nothing runs under it.
    bool is_claim = false;

    [[nodiscard]] Bytes charge() const { return std::max({reserved, observed, grown}); }
  };

  /// A device that is read: it admits nothing until its first reading.
  Ledger(std::string name, DevicePolicy policy);
  /// A budget that nobody measures, such as a lease that is being divided.
  [[nodiscard]] static Ledger fixed(std::string name, Bytes capacity, std::uint32_t max_jobs = 0);

  void describe(std::string name, DevicePolicy policy);

  void set_health(DeviceHealth health) { health_ = std::move(health); }

  void open_account(const Account& account);
  /// Its bytes are not reused before a reading that begins after this.
  void close_account(LeaseId lease, Time now);
  /// For a lease under which nothing ever ran: its bytes are free at once.
  void cancel_account(LeaseId lease);

  /// Returns its new bytes. What it gives up is treated like a release.
  Bytes resize_account(LeaseId lease, Size size, Time now);
  void freeze_account(LeaseId lease);
  /// These make a copy of the ledger into one request's view of it.
  void disregard_account(LeaseId lease) {
    if (account(lease) != nullptr) take_account(lease);
  }
  /// For memory that ended leases have left, and that the driver is probably still freeing.
  void disregard_departing();
  void disregard_foreign(Bytes bytes);
  /// For a server that will have unloaded. It stays on the device, with no memory.
  void disregard_memory_of(LeaseId lease);
  /// The one process that an exclusive-process device admits is the asker's own.
  void disregard_own_process() {
    if (compute_mode_ == ComputeMode::exclusive_process) compute_mode_ = ComputeMode::shared;
  }

  void expect_end(LeaseId lease, Time end) { account_of(lease).expected_end = end; }
  void set_time_limit(LeaseId lease, Duration time_limit) { account_of(lease).terms.time_limit = time_limit; }
  /// Ends the hold on other starts that a lease that starts alone has.
  void note_ready(LeaseId lease);
  void set_yielded(LeaseId lease, bool yielded);
  void set_growth(LeaseId lease, Bytes bytes);
  void restore_credit(Bytes bytes) { credit_.restore(bytes); }

  /// One reading at a time: each begin is followed by a record or a failure.
  void begin_reading(Time now);
  void record(const Reading& reading, Time now);
  void record_failure(Time now);

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] DeviceState state() const;
  [[nodiscard]] const DeviceHealth& health() const { return health_; }
  /// Its last reading was good, whatever its health.
  [[nodiscard]] bool is_reachable() const { return reachable_; }
  /// Its last reading failed, as opposed to its first being still to come.
  [[nodiscard]] bool has_failed() const { return !reachable_ && answered_ != kLongAgo; }
  /// The lease that holds up other starts, or zero.
  [[nodiscard]] LeaseId starting_alone() const { return starting_alone_; }
  [[nodiscard]] bool has_been_read() const { return has_been_read_; }
  [[nodiscard]] bool is_reading() const { return reading_began_.has_value(); }
  /// It has not answered, well or badly, within `max_age`.
  [[nodiscard]] bool is_stale(Time now, Duration max_age = kMaxReadingAge) const {
    return measured_ && now - answered_ > max_age;
  }
  /// How long its last reading took; zero if that failed.
  [[nodiscard]] Duration reading_time() const { return reading_time_; }
  /// When others stop waiting for the reading under way.
  [[nodiscard]] Time patience_ends() const;
  /// Released bytes that no reading has yet shown to be free.
  [[nodiscard]] Bytes cooling() const { return cooling_before_reading_ + cooling_since_reading_; }

  [[nodiscard]] const std::vector<Account>& accounts() const { return accounts_; }
  [[nodiscard]] const Account* account(LeaseId lease) const;
  /// Use on this device by leases that reserved none of it.
  [[nodiscard]] const std::vector<Reading::LeaseUse>& strays() const { return strays_; }

  [[nodiscard]] Bytes total() const { return total_; }
  [[nodiscard]] Bytes usable() const { return usable_; }
  [[nodiscard]] Bytes headroom() const { return policy_.headroom; }
  [[nodiscard]] Bytes used() const { return used_; }
  [[nodiscard]] Bytes capacity() const { return capacity_; }
  /// The most that one lease could ever get.
  [[nodiscard]] Bytes ceiling() const { return less(capacity_, policy_.desktop_allowance); }
  [[nodiscard]] Bytes reserved() const { return reserved_; }
  /// The part of reserved() that frozen leases keep.
  [[nodiscard]] Bytes frozen() const { return frozen_; }
  [[nodiscard]] Bytes charged() const { return charged_ + stray_bytes_; }
  [[nodiscard]] Bytes foreign() const { return foreign_; }
  /// The part of that which ended leases have left, and which the driver is probably still freeing.
  [[nodiscard]] Bytes departing_foreign() const { return less(foreign_, lasting_foreign_); }
  /// Unattributed memory that is taken to be its untracked leases', and so is not foreign.
  [[nodiscard]] Bytes untracked_credit() const { return credit_.bytes(); }
  /// Counts cooling bytes as free, and is zero under an exclusive lease.
  [[nodiscard]] Bytes available() const;
  /// Capacity less background use.
  [[nodiscard]] Bytes whole() const;
  /// Only background use is on it, apart from leases.
  [[nodiscard]] bool is_idle() const;
  [[nodiscard]] ComputeMode compute_mode() const { return compute_mode_; }
  /// The compute mode lets no job in, whichever leases end.
  [[nodiscard]] bool is_shut_by_compute_mode() const;
  /// Zero is no cap.
  [[nodiscard]] std::uint32_t max_jobs() const {
    return compute_mode_ == ComputeMode::exclusive_process ? 1 : policy_.max_jobs;
  }
  [[nodiscard]] size_t jobs() const { return accounts_.size() - frozen_accounts_; }
  [[nodiscard]] bool is_at_job_cap() const;

  /// The bytes that `size` stands for here.
  [[nodiscard]] Bytes bytes_for(Size size) const;
  /// The largest amount of `unit` that a new lease could have now, leaving `withheld` bytes alone.
  [[nodiscard]] std::uint64_t room(Size::Unit unit, bool exclusive, Bytes withheld) const;

  /// Its leases leave no place for an exclusive one. A whole GPU can be had beside servers that have
  /// unloaded.
  [[nodiscard]] bool bars_exclusive(Size::Unit unit) const {
    return accounts_.size() > (unit == Size::Unit::share ? yielded_accounts_ : 0);
  }
  /// Its accounts do not fit together, as can happen when two brokers have granted at the same moment.
  [[nodiscard]] bool is_overbooked() const;
  /// The bytes that would have to be freed for `bytes` more to fit, leaving all other rules aside.
  [[nodiscard]] Bytes lacks_for(Bytes bytes) const {
    return less(charged() + set_aside(foreign_) + bytes, capacity_);
  }
  /// What leases could have in all, beside the foreign memory that is there to stay.
  [[nodiscard]] Bytes for_leases() const {
    return less(capacity_, set_aside(lasting_foreign_) + stray_bytes_);
  }
  /// It has no known end, and is a service or has run for longer than `horizon`.
  [[nodiscard]] static bool is_lasting(const Account& account, Duration horizon, Time now);
  /// What would be available once every lease that is not lasting had ended.
  [[nodiscard]] Bytes eventually_available(Duration horizon, Time now) const;
  /// The same as room(), at that time.
  [[nodiscard]] std::uint64_t eventual_room(Size::Unit unit, bool exclusive, Duration horizon,
                                            Time now) const;

 private:
  Account& account_of(LeaseId lease);
  Account take_account(LeaseId lease);
  void find_starting_alone();
  void note_freed(Bytes bytes, Time now);
  void update_capacity();
  Bytes observe_leases(const Reading& reading);
  [[nodiscard]] Bytes without_departing(Bytes now_held, Bytes lasting_before) const;
  [[nodiscard]] bool admits_another_job() const;
  [[nodiscard]] Bytes untracked_room() const;
  [[nodiscard]] Bytes held_by_unloaded_servers() const;
  [[nodiscard]] Bytes background_limit() const;
  [[nodiscard]] Bytes set_aside(Bytes foreign) const;
  [[nodiscard]] std::uint64_t in_unit(Size::Unit unit, Bytes bytes) const;

  std::string name_;
  DevicePolicy policy_;
  DeviceHealth health_;
  LeaseId starting_alone_ = 0;
  bool measured_ = true;
  bool has_been_read_ = false;
  bool reachable_ = false;
  std::optional<Time> reading_began_;
  Time answered_ = kLongAgo;
  Duration reading_time_{};
  ComputeMode compute_mode_ = ComputeMode::shared;
  bool has_foreign_computing_ = false;

  std::vector<Account> accounts_;
  std::vector<Reading::LeaseUse> strays_;
  UntrackedCredit credit_;
  Bytes total_ = 0;
  Bytes usable_ = 0;
  Bytes used_ = 0;
  Bytes capacity_ = 0;
  Bytes reserved_ = 0;
  Bytes frozen_ = 0;
  size_t frozen_accounts_ = 0;
  size_t yielded_accounts_ = 0;
  Bytes charged_ = 0;
  Bytes stray_bytes_ = 0;
  Share shares_held_ = 0;
  Bytes shares_reserved_ = 0;
  std::uint32_t exclusive_accounts_ = 0;
  Bytes foreign_ = 0;
  /// Two parts of the foreign memory: that of graphics clients, and that of no listed process.
  Bytes graphics_ = 0;
  Bytes unlisted_ = 0;

  Bytes cooling_before_reading_ = 0;
  Bytes cooling_since_reading_ = 0;
  /// Foreign memory, less what ended leases may have left on its way out.
  Bytes lasting_foreign_ = 0;
  Bytes lasting_unlisted_ = 0;
  Bytes departing_ = 0;
  Time departed_by_ = kLongAgo;
};

}  // namespace berth
