#pragma once

#include <list>
#include <map>
#include <unordered_map>

#include "scheduler/lane.hpp"

namespace berth {

/// The waiting requests, in lanes, and what each user holds. Work here grows with the number of lanes (users,
/// priorities and device lists in use), not with the number of requests.
class WaitQueue {
 public:
  /// A party's place among the others of its kind, the lowest first.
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
  Request take(LeaseId id);

  [[nodiscard]] size_t size() const { return entries_.size(); }
  [[nodiscard]] bool empty() const { return entries_.empty(); }
  [[nodiscard]] const Lane::Entry* find(LeaseId id) const;
  /// For what its place does not depend on.
  [[nodiscard]] Request& request(LeaseId id) { return entries_.at(id).request; }
  /// One party's lanes are adjacent, highest priority first. The preemptible lanes come last.
  [[nodiscard]] const std::list<Lane>& lanes() const { return lanes_; }

  /// Counts a grant as a pass of every request that could have used one of `devices` or its host memory, and
  /// that came earlier or whose user's turn it was.
  void note_grant(const Request& granted, const DeviceSet& devices, size_t max_overtakes,
                  bool has_quotas = false);

  void add_held(Party party, Bytes bytes) { turns_[party].held += bytes; }
  void remove_held(Party party, Bytes bytes) { turns_[party].held -= bytes; }
  [[nodiscard]] Turn turn_of(Party party) const;

  /// The first `limit` requests in the order of service, were there room for all. `whole` sizes shares.
  [[nodiscard]] std::vector<LeaseId> fair_order(Bytes whole, size_t limit) const;

 private:
  std::unordered_map<LeaseId, Lane::Entry> entries_;
  std::list<Lane> lanes_;
  std::map<Party, Turn> turns_;
  std::uint64_t grants_ = 0;
  Arrival latest_arrival_{kLongAgo};
};

/// Within one user: higher priority, then older.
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
