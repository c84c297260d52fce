#include "queue/runner/followers.hpp"

#include <algorithm>

namespace berth {

void Followers::add(RunnerServer::ClientId client, JobRanges jobs, const JobCount& told) {
  followers_[client] = {std::move(jobs), told.tally, told, monotonic_now()};
}

void Followers::on_committed(const std::vector<JobEvent>& events) {
  due_ = kLongAgo;
  for (auto& [client, follower] : followers_) {
    for (const JobEvent& event : events) {
      for (auto range = std::ranges::lower_bound(follower.jobs, event.jobs.first, {}, &JobRange::last);
           range != follower.jobs.end() && range->first <= event.jobs.last; ++range)
        event.count_in(follower.tally, *range);
    }
  }
}

// Progress is told now and then, and the end at once.
void Followers::tell(const std::string& problem, const std::string& warning, Time now) {
  constexpr Duration kProgressInterval = std::chrono::milliseconds(200);
  std::erase_if(followers_, [&](const auto& entry) { return !server_.is_connected(entry.first); });
  due_ = kNever;
  for (auto& [client, follower] : followers_) {
    if (follower.tally == follower.told.tally && problem == follower.told.problem &&
        warning == follower.told.warning)
      continue;
    const Time next_report = follower.told_at + kProgressInterval;
    if (server_.is_behind(client) || (follower.tally.of(kUnfinished) > 0 && now < next_report)) {
      due_ = std::min(due_, std::max(next_report, now + kProgressInterval / 4));
      continue;
    }
    follower.told = {follower.tally, problem, warning};
    follower.told_at = now;
    server_.send(client, follower.told);
  }
}

}  // namespace berth
