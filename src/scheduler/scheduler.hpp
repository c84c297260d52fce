#pragma once

#include <span>
#include <tuple>
#include <unordered_map>

#include "scheduler/ledger.hpp"
#include "scheduler/protection.hpp"
#include "scheduler/quota.hpp"
#include "scheduler/shortage.hpp"
#include "scheduler/wait_queue.hpp"

namespace berth {

enum class Placement : std::uint8_t { spread, pack };

/// As `max_overtakes`: passes are not even counted, and nobody is ever protected.
constexpr std::uint32_t kAnyOvertakes = UINT32_MAX;

struct SchedulerPolicy {
  /// Zero is strict order on each device.
  std::uint32_t max_overtakes = 4;
  Duration protect_horizon = std::chrono::hours(12);
  Placement placement = Placement::spread;
};

/// Why a request waits, from the most to the least fundamental.
enum class WaitReason : std::uint8_t {
  gate,
  drained,
  unreachable,
  compute_mode,
  foreign_memory,
  leases,
  job_cap,
  earlier_request,
  start_alone,
  ram,
  quota,
  /// Nothing is known to be in its way; a reading has to confirm that.
  reading,
};
[[nodiscard]] std::string_view to_string(WaitReason reason);

struct Explanation {
  WaitReason reason = WaitReason::reading;
  /// The device that holds it up: where it needs one, the closest to fitting.
  DeviceSlot device = 0;
  Bytes wanted = 0;
  /// For earlier_request and start_alone, and for ram that is kept for another request.
  LeaseId behind = 0;
};

struct Decisions {
  /// Each is now a lease.
  std::vector<LeaseId> granted;
  std::vector<std::pair<LeaseId, Error>> refused;
  /// Requests whose leases now have their size.
  std::vector<LeaseId> grown;
  /// These are next, if the reading that follows a release confirms the room.
  std::vector<LeaseId> imminent;
};

/// Decides which request starts, where and when. Feed it events, then call schedule(); it never acts alone.
class Scheduler {
 public:
  explicit Scheduler(SchedulerPolicy policy = {}) : policy_(policy) {}
  void set_policy(SchedulerPolicy policy);
  /// Leases stay; waiters that are now above their quota are refused by the next schedule().
  void set_quotas(Quotas quotas);
  [[nodiscard]] const QuotaBook& quota_book() const { return book_; }

  DeviceSlot add_device(Ledger ledger);
  /// Requests' `ram` is charged to this device, and nothing is placed on it.
  void set_ram_device(DeviceSlot device) { ram_device_ = device; }
  void describe_device(DeviceSlot device, std::string name, DevicePolicy policy);
  [[nodiscard]] std::span<const Ledger> ledgers() const { return ledgers_; }

  /// Waiters that are left with only fenced devices are refused by the next schedule().
  void set_health(DeviceSlot device, DeviceHealth health);
  /// While it is closed, only requests that ignore it start.
  void set_gate_closed(bool closed) { gate_closed_ = closed; }

  /// True if a decision hangs on a new reading of the device, and none is under way.
  [[nodiscard]] bool needs_reading(DeviceSlot device, Time now) const;
  void begin_reading(DeviceSlot device, Time now) { ledgers_.at(device).begin_reading(now); }
  void record(DeviceSlot device, const Reading& reading, Time now);
  void record_failure(DeviceSlot device, Time now) { ledgers_.at(device).record_failure(now); }

  /// Queues the request, unless it could never be granted.
  [[nodiscard]] Result<> submit(Request request);
  /// The refusal that submit() would give, if it is not for a device's health, which can change.
  [[nodiscard]] Result<> check(const Request& request) const {
    return check_possible(request, large_enough_for(request) & ever_within_quota(request));
  }
  void set_priority(LeaseId id, int priority);
  /// What submit() and schedule() would do, for one device when nobody waits, without queueing or allocating.
  /// Null, with nothing changed, if it takes those two to decide.
  [[nodiscard]] const PlacedLease* start_at_once(const Request& request, Time now);
  Request withdraw(LeaseId id);
  void release(LeaseId id, Time now);
  /// Undoes a grant under which nothing ran.
  void revoke(LeaseId id);
  /// Takes back a lease that was granted before a restart, whether or not it fits.
  void restore(PlacedLease lease);

  /// At once, whether or not it fits. To grow in turn, submit a request that `grows` it, and withdraw that
  /// before the lease is released.
  void resize(LeaseId id, Size size, Time now);
  /// Shrinks a lease to what stays resident, and stops counting it as a job. Waiters that no longer fit
  /// beside the frozen leases are refused by the next schedule().
  void freeze(LeaseId id, Bytes resident, Time now);
  void set_head_start(LeaseId id, std::vector<Hold> head_start);
  /// For a lease with no time limit, whose end is planned but can be put off.
  void expect_end(LeaseId id, Time end);
  void note_ready(LeaseId id);
  /// While a lease has yielded, it is charged only what it is seen to use.
  void set_yielded(LeaseId id, bool yielded);

  /// Grants all that can start now, and refuses waiters that no longer ever can.
  void schedule(Time now, Decisions& decisions);
  /// When to call schedule() again if no event comes first.
  [[nodiscard]] Time next_deadline(Time now) const;

  [[nodiscard]] size_t waiting_count() const { return queue_.size(); }
  [[nodiscard]] bool is_waiting(LeaseId id) const { return queue_.find(id) != nullptr; }
  [[nodiscard]] const PlacedLease* lease(LeaseId id) const;
  [[nodiscard]] const std::vector<Protection>& protections() const { return protections_; }
  /// The waiters for whose sake others are kept out, under strict order too.
  [[nodiscard]] std::vector<LeaseId> protectors(Time now) const;
  [[nodiscard]] std::vector<LeaseId> order_of_service(size_t limit = SIZE_MAX) const;
  [[nodiscard]] Explanation explain(LeaseId id, Time now) const;

  /// For each device where nothing but memory is in a request's way, how much would have to be freed.
  [[nodiscard]] std::vector<Hold> shortfalls(LeaseId id, Time now) const;

 private:
  /// What one device offers to one lane.
  struct Room {
    DeviceSlot device;
    std::uint64_t any;
    /// For a request whose time limit is within `window`.
    std::uint64_t brief;
    Duration window;

    [[nodiscard]] bool fits(std::uint64_t amount, Duration time_limit) const {
      return amount <= any || (amount <= brief && time_limit <= window);
    }
  };

  static constexpr DeviceSlot kNoDevice = kMaxDevices;

  using Leases = std::unordered_map<LeaseId, PlacedLease>;
  /// The lowest is the best place.
  using Rank = std::tuple<std::ptrdiff_t, bool, size_t, Bytes, DeviceSlot>;

  [[nodiscard]] bool is_gated(const Lane& lane) const { return gate_closed_ && !lane.key().ignores_gate; }
  [[nodiscard]] DeviceSet large_enough_for(const Request& request) const;
  [[nodiscard]] DeviceSet usable_by(const Request& request) const {
    return large_enough_for(request) & ~fenced_ & ever_within_quota(request);
  }
  [[nodiscard]] Result<> check_possible(const Request& request, const DeviceSet& usable) const;
  void recheck_waiters(Decisions& decisions);

  [[nodiscard]] Result<> check_growth(const Request& request) const;
  void update_views();
  [[nodiscard]] std::span<const Ledger> ledgers_for(const Lane::Key& key) const;
  [[nodiscard]] std::span<const Ledger> ledgers_for(const Request& request) const {
    return ledgers_for(queue_.find(request.id)->lane->key());
  }

  // These are in scheduler_quota.cpp.
  /// Where it would be within the quota of a user who held nothing.
  [[nodiscard]] DeviceSet ever_within_quota(const Request& request) const;
  [[nodiscard]] Failure above_quota(const Request& request) const;
  [[nodiscard]] Result<> check_growth_quota(const Request& request) const;
  /// With no memory left, if another of the limits has been reached.
  [[nodiscard]] Allowance allowance_for(const Lane::Key& key) const;
  /// The largest amount that a request of the lane may have there.
  [[nodiscard]] std::uint64_t quota_room(const Allowance& allowance, const Lane::Key& key,
                                         DeviceSlot device) const;
  [[nodiscard]] DeviceSet within_quota(const Request& request) const;

  // These are in scheduler_ram.cpp.
  [[nodiscard]] static Terms ram_terms(const Terms& terms, Bytes ram);
  /// Those that it can use, and host memory if it wants any.
  [[nodiscard]] DeviceSet devices_needed(const Lane::Key& key) const;
  [[nodiscard]] Result<> check_ram(const Request& request) const;
  [[nodiscard]] bool can_hope_for_ram(const Lane::Key& key, Time now) const;
  /// The longest time limit with which the lane can have its host memory now; empty if it cannot at all.
  [[nodiscard]] std::optional<Duration> longest_with_ram(const Lane::Key& key, const Request* asker,
                                                         Time now) const;
  void explain_ram(const Request& request, Explanation& explanation, Time now) const;

  void update_protections(Time now);
  /// Those of `devices` that its user's quota lets a request of the lane plan on.
  [[nodiscard]] DeviceSet plannable(const Lane::Key& key, const DeviceSet& devices) const;
  bool protect_next(Time now);
  [[nodiscard]] const Request* oldest_hopeful(const Lane& lane, const DeviceSet& devices, Time now) const;
  [[nodiscard]] const Request* hopeful_ahead(const Request& request, const Lane& lane, Time now) const;
  /// Those of `devices` where `hopeful` could start in the end.
  [[nodiscard]] DeviceSet hoped_for(const Request& hopeful, const Lane::Key& key, const DeviceSet& devices,
                                    Time now) const;
  void leave_rooms_to_those_ahead(const Request& asker, Time now);
  [[nodiscard]] const Request* strictly_ahead(const Request& request, DeviceSlot device, Time now) const;
  [[nodiscard]] const Protection* protection_on(DeviceSlot device) const;

  /// The oldest that a reading may be for a request of the lane to be granted on it.
  [[nodiscard]] Duration max_reading_age(const Lane::Key& key) const;
  [[nodiscard]] Room room_on(DeviceSlot device, const Lane::Key& key, LeaseId asker, Time now) const;
  void find_rooms(const Lane::Key& key, const Request* asker, Time now);
  [[nodiscard]] bool fits_rooms(std::uint32_t device_count, std::uint64_t amount, Duration time_limit) const;
  [[nodiscard]] const Request* first_to_fit(const Lane& lane, Time now);
  [[nodiscard]] bool needs_cooling_bytes(const Request& request, const std::vector<Hold>& holds) const;
  [[nodiscard]] const Request* next_to_start(const DeviceSet& undecided, Time now);
  [[nodiscard]] bool larger_request_waits(const Lane::Entry& entry) const;
  [[nodiscard]] std::vector<Hold> place(const Lane::Entry& entry, Time now);
  [[nodiscard]] static Rank rank(const Request& request, const Ledger& ledger, DeviceSlot device, bool pack,
                                 const DeviceSet& spoiled);
  PlacedLease& new_lease(LeaseId id);
  void open_accounts(const PlacedLease& lease);
  /// The result is valid until the next lease is made or taken.
  const PlacedLease& take_lease(LeaseId id);
  void note_frozen_change(DeviceSlot device);

  SchedulerPolicy policy_;
  std::vector<Ledger> ledgers_;
  WaitQueue queue_;
  Leases leases_;
  /// The storage of ended leases, for the next ones.
  std::vector<Leases::node_type> spare_leases_;
  std::vector<Protection> protections_;
  Shortage shortage_;
  std::uint64_t next_admission_ = 1;
  /// For each request that has a lane to itself.
  std::unordered_map<LeaseId, std::vector<Ledger>> views_;
  DeviceSet fenced_;
  DeviceSlot ram_device_ = kNoDevice;
  QuotaBook book_;
  /// For each user, next_admission_ when they last began a protection.
  std::map<Uid, std::uint64_t> last_protected_;
  bool gate_closed_ = false;
  bool devices_changed_ = false;
  /// Scratch, kept to spare an allocation for each decision.
  std::vector<Room> rooms_;
  /// With rooms_: what host memory and the quota allow.
  Duration longest_ = kForever;
  Allowance allowance_;
};

}  // namespace berth
