#pragma once

#include <set>
#include <stdexcept>

#include "world.hpp"

namespace berth::sim {

struct Violation : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Judges the scheduler's decisions from the events alone, with arithmetic of its own: it calls no ledger.
class Checker {
 public:
  /// `steady`: the cards are identical, and nothing but arrivals and exits happens, so order can be judged
  /// too.
  Checker(const World& world, bool steady) : world_(world), steady_(steady), cards_(world.cards.size()) {}

  void on_reading_begun(DeviceSlot device);
  /// `reading` is empty for a failure.
  void on_reading_ended(DeviceSlot device, const std::optional<Reading>& reading);
  void on_release(const PlacedLease& lease);
  void on_restart();

  /// Before the world has the job, and while it still has the request.
  void check_grant(const PlacedLease& lease);
  void check_refusal(const Request& request) const;
  /// After each round of decisions.
  void check_protections(const std::vector<Protection>& protections,
                         const std::map<LeaseId, PlacedLease>& claims);

  [[nodiscard]] size_t protections_seen() const { return protections_seen_; }
  [[nodiscard]] size_t turns_judged() const { return turns_judged_; }

 private:
  using Signed = std::int64_t;
  struct Card {
    std::optional<Reading> reading;
    Time began = kLongAgo;
    Time ended = kLongAgo;
    Duration reading_took{};
    /// Leases released since the last reading that ended began, and of those since the one under way began.
    std::map<LeaseId, Bytes> released;
    std::set<LeaseId> released_during;
  };
  struct Watched {
    /// The leases that were on its devices when the protection began, and the last of their time limits.
    std::set<LeaseId> elders;
    Time limits_end = kLongAgo;
  };

  /// A grant to another user or group is a pass or not by whose turn it was, which the checker does not
  /// judge.
  struct Passes {
    size_t own = 0;
    size_t by_others = 0;
    /// By other users' later arrivals, since its own user's last grant.
    size_t surely_by_others = 0;
    /// Jobs were preempted for it, and the count of its passes began again.
    bool has_had_its_turn = false;
  };

  [[nodiscard]] std::optional<Bytes> held_on(const PlacedLease& lease, DeviceSlot device) const;
  /// Whether its user would be within the quota, holding `wanted` too.
  [[nodiscard]] bool is_within_quota(const PlacedLease& wanted) const;
  void check_room(const PlacedLease& lease, DeviceSlot device, Bytes bytes) const;
  void count_passes(const Request& granted, const std::set<DeviceSlot>& devices);
  [[nodiscard]] Signed capacity(DeviceSlot device) const;
  [[nodiscard]] Signed available(DeviceSlot device) const;
  void check_exclusion(const PlacedLease& lease, DeviceSlot device) const;
  void check_strict_order(const Request& granted, DeviceSlot device) const;
  void check_priority(const Request& granted, const std::set<DeviceSlot>& devices) const;
  void check_turn_of_group(const Request& granted);

  const World& world_;
  bool steady_;
  std::vector<Card> cards_;
  std::map<LeaseId, Passes> passes_;
  std::map<LeaseId, Watched> watched_;
  size_t protections_seen_ = 0;
  size_t turns_judged_ = 0;
  /// The number of each group's last grant.
  std::map<std::pair<Uid, GroupKey>, size_t> last_grants_;
  size_t grants_ = 0;
  /// The memory that was kept for waiters after the last decisions.
  std::map<LeaseId, PlacedLease> claims_;
};

}  // namespace berth::sim
