#include "scheduler/victims.hpp"

#include <algorithm>

namespace berth {
namespace {

// Beyond this many steps the best set so far is taken. It is still one of the smallest.
constexpr size_t kMaxSearchSteps = 20'000;

// Tries the sets of a given size, and skips those that cannot free enough or cannot beat the best.
class VictimSearch {
 public:
  /// `candidates` have the largest first, and the first `size` of them free enough.
  VictimSearch(std::span<const Victim> candidates, size_t size) : candidates_(candidates), size_(size) {
    best_.assign(candidates.begin(), candidates.begin() + static_cast<std::ptrdiff_t>(size));
    for (const Victim& victim : best_) least_work_ += victim.work;
  }

  void extend(size_t from, Bytes lacking, double work) {
    if (work >= least_work_ || ++steps_ > kMaxSearchSteps) return;
    if (chosen_.size() == size_) {
      best_ = chosen_;
      least_work_ = work;
      return;
    }
    const size_t wanted = size_ - chosen_.size();
    for (size_t next = from; next + wanted <= candidates_.size(); ++next) {
      Bytes most = 0;
      for (const Victim& victim : candidates_.subspan(next, wanted)) most += victim.frees;
      if (most < lacking) return;
      chosen_.push_back(candidates_[next]);
      extend(next + 1, less(lacking, candidates_[next].frees), work + candidates_[next].work);
      chosen_.pop_back();
    }
  }

  [[nodiscard]] const std::vector<Victim>& best() const { return best_; }

 private:
  std::span<const Victim> candidates_;
  size_t size_;
  std::vector<Victim> chosen_;
  std::vector<Victim> best_;
  double least_work_ = 0;
  size_t steps_ = 0;
};

}  // namespace

std::vector<Victim> fewest_victims(std::vector<Victim> candidates, Bytes bytes, size_t count) {
  std::ranges::sort(candidates, [](const Victim& one, const Victim& other) {
    return std::tuple(other.frees, one.work, other.lease) < std::tuple(one.frees, other.work, one.lease);
  });
  size_t size = 0;
  for (Bytes freed = 0; size < candidates.size() && (freed < bytes || size < count);)
    freed += candidates[size++].frees;
  VictimSearch search(candidates, size);
  search.extend(0, bytes, 0);
  return search.best();
}

}  // namespace berth
