#pragma once

#include <map>
#include <set>
#include <span>
#include <unordered_map>

#include "scheduler/appetites.hpp"
#include "scheduler/booking.hpp"
#include "scheduler/protection.hpp"
#include "scheduler/quota.hpp"
#include "scheduler/shortage.hpp"
#include "scheduler/wait_queue.hpp"

namespace berth {

enum class Placement : std::uint8_t { spread, pack };

/// As `max_overtakes`: passes are not even counted, and nobody is ever protected.
constexpr std::uint32_t kAnyOvertakes = UINT32_MAX;
/// After this many preemptions, a job is queued as an ordinary one.
constexpr std::uint32_t kDefaultMaxPreemptions = 5;
/// It is enough to write the checkpoint of a large model.
constexpr Duration kDefaultPreemptGrace = std::chrono::seconds(60);

struct SchedulerPolicy {
  /// Zero is strict order on each device.
  std::uint32_t max_overtakes = 4;
  Duration protect_horizon = std::chrono::hours(12);
  Placement placement = Placement::spread;
  /// No lease has a longer preempt_grace.
  Duration max_preempt_grace = std::chrono::minutes(5);
  /// A job that has no time limit of its own is given this one, which says nothing of how long it will run.
  Duration default_time_limit = kForever;
  /// In percent. A paced job starts on a card only if the loads there add up to no more than this.
  std::uint32_t max_load = 150;
  /// How long a job must be steady before its figures count. It is zero where no job is measured.
  Duration settle_time{};
};

/// What a waiter keeps of one device from the requests of its own user that have a lower priority.
struct PriorityHold {
  LeaseId waiter = 0;
  Uid uid = 0;
  int priority = 0;
  DeviceSlot device = 0;
  /// What such a request can still take there without delaying the waiter.
  Bytes spare = 0;

  [[nodiscard]] bool outranks(const Lane::Key& key) const {
    return key.party() == party_of(uid, false) && key.priority < priority;
  }
};

/// All that the scheduler knows. Scheduler changes it as events come, and each of the classes that decide
/// something is a short-lived view of it.
struct SchedulerState {
  static constexpr DeviceSlot kNoDevice = kMaxDevices;
  using Leases = std::unordered_map<LeaseId, PlacedLease>;

  SchedulerPolicy policy;
  std::vector<Ledger> ledgers;
  WaitQueue queue;
  Leases leases;
  /// The storage of ended leases, which is kept only to spare allocations.
  std::vector<Leases::node_type> spare_leases;
  std::vector<Protection> protections;
  /// These are worked out anew before each decision.
  std::vector<PriorityHold> priority_holds;
  Shortage shortage;
  Appetites appetites;
  std::uint64_t next_admission = 1;
  /// The ledgers as each request that has a lane to itself sees them.
  std::unordered_map<LeaseId, std::vector<Ledger>> views;
  DeviceSet fenced;
  DeviceSlot ram_device = kNoDevice;
  QuotaBook book;
  /// For each party, what next_admission was when they last began a protection.
  std::map<Party, std::uint64_t> last_protected;
  bool gate_closed = false;
  /// The leases that can make way, or are doing so.
  std::set<LeaseId> givers;
  std::vector<ForeignOffer> foreign_offers;
  /// The waiters for which jobs are making way, oldest claim first. Each has an entry in `leases`.
  std::vector<LeaseId> claims;
  /// Those that have not ended, and when the scheduler last looked at them.
  std::vector<Booking> bookings;
  Time bookings_seen;
  /// While this is set, ledgers_for() gives what cleared_for() does.
  bool looks_past_givers = false;
  /// What cleared_for() has worked out since the last update_views(), by party, priority, lone request and
  /// whether the lane frees foreign memory.
  mutable std::map<std::tuple<Party, int, LeaseId, bool>, std::vector<Ledger>> cleared_views;

  [[nodiscard]] bool is_gated(const Lane& lane) const { return gate_closed && !lane.key().ignores_gate; }
  [[nodiscard]] const PlacedLease* lease(LeaseId id) const {
    const auto found = leases.find(id);
    return found == leases.end() ? nullptr : &found->second;
  }
  [[nodiscard]] std::span<const Ledger> ledgers_for(const Request& request) const {
    return ledgers_for(queue.find(request.id)->lane->key());
  }
  void update_views();
  [[nodiscard]] std::span<const Ledger> ledgers_for(const Lane::Key& key) const;
  /// The ledgers as they are now, as the lane sees them.
  [[nodiscard]] std::span<const Ledger> present_for(const Lane::Key& key) const;
  /// The same, once all that would make way for the lane has gone. Plans for the future are made on these.
  [[nodiscard]] std::span<const Ledger> cleared_for(const Lane::Key& key) const;
  [[nodiscard]] std::span<const Ledger> cleared_for(const Request& request) const {
    return cleared_for(queue.find(request.id)->lane->key());
  }
  [[nodiscard]] bool can_make_way() const {
    return !givers.empty() || !claims.empty() || !foreign_offers.empty();
  }
  /// Whether the lease can be told to make way like that for a request of the lane.
  [[nodiscard]] static bool offers(const PlacedLease& lease, Way way, const Lane::Key& key);
  [[nodiscard]] static bool offers(const ForeignOffer& server, const Lane::Key& key) {
    return server.course == Course::runs && key.frees_foreign && server.uid == key.uid;
  }
  /// The course that the lease is on, or would be put on, for a request of the lane.
  [[nodiscard]] static Course course_for(const PlacedLease& lease, const Lane::Key& key);
  /// The id is that of a lease or of a foreign offer.
  void set_course(LeaseId id, Course course);
  /// Keeps `givers` true after a change to the lease.
  void review_giver(const PlacedLease& lease);
  /// What the user has booked just now on other devices than this one, and is not using.
  [[nodiscard]] Bytes booked_elsewhere(Uid uid, DeviceSlot device) const;
  /// Those that it can use, and host memory if it wants any.
  [[nodiscard]] DeviceSet devices_needed(const Lane::Key& key) const;
  /// A protection binds only requests of its own kind: ordinary, or preemptible.
  [[nodiscard]] const Protection* protection_on(DeviceSlot device, bool preemptible) const;
  /// The oldest that a reading may be for a request of the lane to be granted on it.
  [[nodiscard]] Duration max_reading_age(const Lane::Key& key) const;
  [[nodiscard]] static Terms ram_terms(const Terms& terms, Bytes ram);
};

/// While it lasts, the rules see the ledgers as they would be once all had made way that can.
class LookPastGivers {
 public:
  explicit LookPastGivers(SchedulerState& state) : state_(state) { state_.looks_past_givers = true; }
  LookPastGivers(const LookPastGivers&) = delete;
  LookPastGivers& operator=(const LookPastGivers&) = delete;
  ~LookPastGivers() { state_.looks_past_givers = false; }

 private:
  SchedulerState& state_;
};

}  // namespace berth
