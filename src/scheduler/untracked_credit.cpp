#include "scheduler/untracked_credit.hpp"

#include <algorithm>
#include <utility>

namespace berth {
namespace {

using namespace std::chrono_literals;

// A fall this soon before a release is taken to be that lease's memory going.
constexpr Duration kFallBeforeRelease = 1s;
// A driver frees an ended process's memory well within this.
constexpr Duration kDoubtLasts = 5s;

const Reading::OtherUse* find_process(const std::vector<Reading::OtherUse>& others, std::uint64_t process) {
  const auto found = std::ranges::find(others, process, &Reading::OtherUse::process);
  return found == others.end() ? nullptr : &*found;
}

}  // namespace

void UntrackedCredit::observe(const std::vector<Reading::OtherUse>& others, Bytes unlisted, Bytes room,
                              Time now) {
  if (room == 0 || !has_baseline_) {
    excess_ = doubtful_ = 0;
    Bytes claimable = unlisted;
    for (const auto& other : others) claimable += other.claimable ? other.bytes : 0;
    credit_ = std::min({std::exchange(restored_, 0), room, claimable});
  } else {
    // Both sums cover the same processes, so one that becomes claimable brings no growth with it.
    Bytes before = last_unlisted_;
    Bytes current = unlisted;
    for (const auto& other : others) {
      if (!other.claimable) continue;
      current += other.bytes;
      if (const auto* last = find_process(last_others_, other.process)) before += last->bytes;
    }
    for (const auto& last : last_others_) {
      if (find_process(others, last.process) == nullptr) (last.claimable ? before : leftovers_) += last.bytes;
    }

    const Bytes fall = less(before, current);
    const Bytes left_over = std::min(less(current, before), leftovers_);
    credit_ = less(credit_, less(fall, excess_)) + less(current, before) - left_over;
    excess_ = less(excess_, fall) + less(credit_, room) + left_over;
    credit_ = std::min({credit_, room, current});
    excess_ = std::min(excess_, current - credit_);
    if (fall > 0) last_fall_ = now;
    if (fall > 0 || now >= doubt_ends_) settle_doubt(room);
  }
  has_baseline_ = true;
  leftovers_ = 0;
  last_others_ = others;
  last_unlisted_ = unlisted;
}

Bytes UntrackedCredit::limit_to(Bytes room) {
  const Bytes beyond = less(credit_, room);
  credit_ -= beyond;
  excess_ += beyond;
  return beyond;
}

void UntrackedCredit::on_release(Bytes size, Bytes room, Time now) {
  const Bytes at_most_theirs = std::min(credit_, room);
  const bool already_freed = now - last_fall_ <= kFallBeforeRelease;
  const Bytes kept = already_freed ? at_most_theirs : std::min(at_most_theirs, less(credit_, size));
  excess_ += credit_ - kept;
  doubtful_ += at_most_theirs - kept;
  doubt_ends_ = now + kDoubtLasts;
  credit_ = kept;
}

void UntrackedCredit::settle_doubt(Bytes room) {
  const Bytes returned = std::min({doubtful_, excess_, room - credit_});
  credit_ += returned;
  excess_ -= returned;
  doubtful_ = 0;
}

}  // namespace berth
