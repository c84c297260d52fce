#pragma once

#include <algorithm>
#include <vector>

#include "scheduler/reading.hpp"

namespace berth {

/// How much of a device's unattributed memory is taken to be its untracked leases', so that they are not
/// charged twice: once as reserved, and again as foreign.
///
/// The invariant: the credit is never more than those leases reserve, nor more than the memory that could be
/// theirs has grown while they were held. Too little credit only makes a waiter wait, whereas too much would
/// grant memory that is in use. So every doubt is settled against the credit:
/// - Growth beyond what the leases reserve is *excess*. It stays foreign, and no later lease can claim it.
/// - A fall in use comes out of the excess first, and then out of the credit.
/// - When one lease ends, as much of the credit as could have been its own becomes excess at once. What is
/// still
///   there after the next fall, or after a few seconds, belongs to the other leases, and returns to the
///   credit.
class UntrackedCredit {
 public:
  [[nodiscard]] Bytes bytes() const { return credit_; }

  /// `unlisted` is use that no listed process explains; `room` is what the untracked leases reserve.
  void observe(const std::vector<Reading::OtherUse>& others, Bytes unlisted, Bytes room, Time now);

  /// Up to `bytes` that were a lease's may show as unattributed in the next reading. That is not growth.
  void expect_leftovers(Bytes bytes) { leftovers_ = std::min(leftovers_ + bytes, kMaxBytes); }
  /// What an earlier broker had credited. The first reading keeps as much of it as could still be those
  /// leases'.
  void restore(Bytes bytes) { restored_ = std::max(restored_, bytes); }
  /// Gives up the credit beyond `room`, and returns it.
  Bytes limit_to(Bytes room);

  /// An untracked lease of `size` ended, leaving `room` in the others.
  void on_release(Bytes size, Bytes room, Time now);

 private:
  void settle_doubt(Bytes room);

  std::vector<Reading::OtherUse> last_others_;
  Bytes last_unlisted_ = 0;
  Bytes leftovers_ = 0;
  bool has_baseline_ = false;
  Bytes credit_ = 0;
  Bytes restored_ = 0;
  Bytes excess_ = 0;
  /// The part of the excess that is either an ended lease's memory on its way out, or a living one's.
  Bytes doubtful_ = 0;
  Time doubt_ends_ = kLongAgo;
  Time last_fall_ = kLongAgo;
};

}  // namespace berth
