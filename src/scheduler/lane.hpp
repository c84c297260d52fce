#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "scheduler/request.hpp"

namespace berth {

/// Waiting requests that differ only in size and time limit, oldest first.
///
/// Finding the oldest one that fits must not cost more as thousands wait, so they form a treap by age in
/// which every node knows the extremes below it. No library tree at hand keeps such summaries.
class Lane {
 public:
  struct Key {
    Uid uid = 0;
    int priority = 0;
    Size::Unit unit = Size::Unit::bytes;
    bool exclusive = false;
    std::uint32_t device_count = 1;
    /// The allowed devices that are large enough, and not fenced.
    DeviceSet usable;
    bool ignores_gate = false;
    /// A request that grows a lease, or has a head start or a claim, sees the devices its own way, so it has
    /// a lane to itself.
    LeaseId alone = 0;
    Bytes ram = 0;
    bool preemptible = false;
    Duration planned_length = kForever;
    bool frees_foreign = false;
    bool is_elsewhere = false;
    bool is_protected_elsewhere = false;
    GroupKey group = 0;
    /// It is empty unless the requests are paced.
    Pace pace;

    [[nodiscard]] Party party() const { return party_of(uid, preemptible); }
    bool operator==(const Key&) const = default;
  };

  /// Owned by the caller, and must stay where it is while it is in a lane.
  struct Entry {
    Request request;
    Lane* lane = nullptr;
    Entry* parent = nullptr;
    Entry* older = nullptr;
    Entry* younger = nullptr;
    std::uint64_t smallest = 0;
    std::uint64_t largest = 0;
    Duration briefest{};
    Duration longest{};
  };

  explicit Lane(const Key& key) : key_(key) {}

  [[nodiscard]] const Key& key() const { return key_; }
  [[nodiscard]] bool empty() const { return root_ == nullptr; }
  [[nodiscard]] const Request& first() const { return first_->request; }
  [[nodiscard]] std::uint64_t largest() const { return root_->largest; }

  void insert(Entry& entry);
  void erase(Entry& entry);

  /// The oldest request for which `fits(amount, time_limit)` holds. If it holds, it must also hold for any
  /// smaller amount. It must hold for any shorter limit too, unless this is the longest in the lane: a
  /// booking can let a job with no limit start, and keep off one whose limit reaches into it.
  template <typename Fits>
  [[nodiscard]] const Request* oldest(const Fits& fits) const {
    if (first_ != nullptr && fits(first_->request.terms.size.amount, first_->request.terms.time_limit))
      return &first_->request;
    return oldest_below(root_, fits);
  }

  /// Appends its requests, oldest first.
  void list(std::vector<const Request*>& requests, size_t limit = SIZE_MAX) const {
    list_below(root_, requests, limit);
  }

  /// Whose request passed those of a lane.
  enum class Passer : std::uint8_t { own_group, other_group, other_user };
  /// Notes a grant, on one of this lane's devices, to a request that arrived at `arrival`.
  void note_grant(Arrival arrival, Passer by, size_t max_overtakes);
  void forget_grants(Passer by) { grants_.at(static_cast<size_t>(by)).clear(); }
  /// True once `max_overtakes` later arrivals have been granted.
  [[nodiscard]] bool is_starving(const Request& request, size_t max_overtakes) const;

 private:
  template <typename Fits>
  static const Request* oldest_below(const Entry* entry, const Fits& fits) {
    const auto may_fit = [&](const Entry& tree) {
      return fits(tree.smallest, tree.briefest) ||
             (tree.longest != tree.briefest && fits(tree.smallest, tree.longest));
    };
    for (; entry != nullptr && may_fit(*entry); entry = entry->younger) {
      if (const Request* found = oldest_below(entry->older, fits)) return found;
      if (fits(entry->request.terms.size.amount, entry->request.terms.time_limit)) return &entry->request;
    }
    return nullptr;
  }
  static void list_below(const Entry* entry, std::vector<const Request*>& requests, size_t& left);

  Key key_;
  Entry* root_ = nullptr;
  /// The oldest. It is usually the one to go, and then nothing has to descend the tree.
  Entry* first_ = nullptr;
  /// The latest arrivals that were granted, latest first. Whoever arrived before all of them has been
  /// passed by all of them, so these short lists count the passes of the whole lane. There is one for each
  /// Passer.
  std::array<std::vector<Arrival>, 3> grants_;
};

}  // namespace berth
