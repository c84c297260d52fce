#pragma once

#include <functional>
#include <list>
#include <map>
#include <unordered_map>

#include "scheduler/lane.hpp"

namespace berth {

/// The waiting requests, in lanes, and what each user holds. Work here grows with the number of lanes (users,
/// groups, priorities and device lists in use), not with the number of requests.
class WaitQueue {
 public:
  /// A party's place among the others of its kind, or a group's within its party. The lowest goes first.
  struct Turn {
    Bytes held = 0;
    /// The number of the last grant to them.
    std::uint64_t served = 0;

    auto operator<=>(const Turn&) const = default;  // NOLINT(modernize-use-nullptr): clang-tidy 14 errs
  };

  WaitQueue() = default;
  WaitQueue(const WaitQueue&) = delete;
  WaitQueue& operator=(const WaitQueue&) = delete;
  WaitQueue(WaitQueue&&) = default;
  WaitQueue& operator=(WaitQueue&&) = default;
  ~WaitQueue() = default;

  /// `usable`: the allowed devices that are large enough for it.
  void add(Request request, const DeviceSet& usable);
  /// For a change that may move the request to another lane.
  void edit(LeaseId id, const std::function<void(Request&)>& change);
  Request take(LeaseId id);

  [[nodiscard]] size_t size() const { return entries_.size(); }
  [[nodiscard]] bool empty() const { return entries_.empty(); }
  [[nodiscard]] const Lane::Entry* find(LeaseId id) const;
  /// For what its place does not depend on.
  [[nodiscard]] Request& request(LeaseId id) { return entries_.at(id).request; }
  /// One party's lanes are adjacent, highest priority first. The preemptible lanes come last.
  [[nodiscard]] const std::list<Lane>& lanes() const { return lanes_; }

  /// Counts a grant as a pass of every request that could have used one of `devices` or its host memory, and
  /// that came earlier or whose user's or group's turn it was.
  void note_grant(const Request& granted, const DeviceSet& devices, size_t max_overtakes,
                  bool has_quotas = false);

  void add_held(const Terms& terms, Bytes bytes) {
    Standing& standing = standings_[terms.party()];
    standing.turn.held += bytes;
    standing.of_group(terms.group).held += bytes;
  }
  void remove_held(const Terms& terms, Bytes bytes) {
    Standing& standing = standings_[terms.party()];
    standing.turn.held -= bytes;
    if (bytes > 0) standing.of_group(terms.group).held -= bytes;
  }
  [[nodiscard]] Turn turn_of(Party party) const;
  /// For a request that waits.
  [[nodiscard]] Turn turn_of_group(const Terms& terms) const;
  /// The order of one party's waiters: by priority, then by their groups' turns, and then by seniority.
  [[nodiscard]] bool is_served_before(const Request& one, const Request& other) const;
  /// How many groups' turns are remembered.
  [[nodiscard]] size_t groups_known() const;

  /// The first `limit` requests in the order of service, were there room for all. `whole` sizes shares.
  [[nodiscard]] std::vector<LeaseId> fair_order(Bytes whole, size_t limit) const;

 private:
  struct Standing {
    Turn turn;
    /// It is kept apart, so that work with no group looks nothing up.
    Turn ungrouped;
    std::unordered_map<GroupKey, Turn> groups;
    /// With this many groups, those that neither hold nor want anything are forgotten.
    size_t tidy_at = 0;

    /// A new group goes ahead of the one that was served last, and behind those that have waited longer. If
    /// it went ahead of all, a stream of new names would keep an old group from ever having a turn.
    [[nodiscard]] Turn& of_group(GroupKey group) {
      return group == 0 ? ungrouped : groups.try_emplace(group, Turn{0, less(turn.served, 1)}).first->second;
    }
  };

  void enter_group(const Terms& terms);
  /// Puts one party's requests in the order of service, and keeps the first `limit`.
  void order_within_party(std::vector<const Request*>& requests, Bytes whole, size_t limit) const;

  std::unordered_map<LeaseId, Lane::Entry> entries_;
  std::list<Lane> lanes_;
  std::map<Party, Standing> standings_;
  std::uint64_t grants_ = 0;
  Arrival latest_arrival_{kLongAgo};
};

/// Within one group, and within one user under strict order: higher priority, then older.
[[nodiscard]] inline bool goes_before(const Request& one, const Request& other) {
  return one.priority != other.priority ? one.priority > other.priority : one.seniority() < other.seniority();
}

/// False if `later` arrived first, or goes first among the same user's work. Ordinary and preemptible
/// requests never pass each other: the first kind always goes first, and can take its memory back from the
/// second.
[[nodiscard]] inline bool would_pass(const Request& later, const Request& waiting) {
  const bool outranks = later.terms.uid == waiting.terms.uid && goes_before(later, waiting);
  return later.arrival() > waiting.arrival() && !outranks &&
         later.terms.preemptible == waiting.terms.preemptible;
}

}  // namespace berth
