#include "programs/replay/time_sharing.hpp"

#include <algorithm>
#include <cmath>

namespace berth::replay {
namespace {

Duration scaled(Duration length, double factor) {
  const auto longest = static_cast<double>(kMaxDuration.count());
  return Duration(std::llround(std::min(static_cast<double>(length.count()) * factor, longest)));
}

}  // namespace

void TimeSharing::advance_to(Time now) {
  for (auto& [id, job] : running_) job.left -= std::min(job.left, scaled(now - now_, 1 / job.stretch));
  now_ = now;
}

void TimeSharing::share_out() {
  std::map<DeviceSlot, double> loads;
  for (const auto& [id, job] : running_) {
    for (const Hold& hold : job.holds) loads[hold.device] += job.load_percent / 100.0;
  }
  for (auto& [id, job] : running_) {
    job.stretch = 1;
    for (const Hold& hold : job.holds) job.stretch = std::max(job.stretch, loads[hold.device]);
  }
}

void TimeSharing::start(const PlacedLease& lease, std::uint32_t load_percent, Duration length, Time now) {
  advance_to(now);
  running_[lease.id] = {lease.holds, load_percent, length};
  share_out();
}

Duration TimeSharing::stop(LeaseId id, Time now) {
  advance_to(now);
  const Duration left = running_.extract(id).mapped().left;
  share_out();
  return left;
}

std::pair<Time, LeaseId> TimeSharing::next_end() const {
  std::pair<Time, LeaseId> first{kNever, 0};
  for (const auto& [id, job] : running_) first = std::min(first, {now_ + scaled(job.left, job.stretch), id});
  return first;
}

}  // namespace berth::replay
