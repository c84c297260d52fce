#include "broker/waiting/submitted_work.hpp"

#include "base/text.hpp"

namespace berth {
namespace {

// So that sums cannot wrap.
constexpr std::uint64_t kMaxCountedJobs = std::uint64_t{1} << 32U;
constexpr size_t kMaxQueuesPerUser = 8;
constexpr size_t kMaxDetailCharacters = 200;
constexpr size_t kMaxEndedRows = 400;

void make_trustworthy(std::vector<QueuedWork>& rows, size_t most, QueueKey from) {
  rows.resize(std::min(rows.size(), most));
  for (QueuedWork& work : rows) {
    std::tie(work.uid, work.queue) = from;
    work.name = printable(work.name, kMaxNameCharacters);
    if (work.group) work.group = printable(*work.group, kMaxNameCharacters);
    work.detail = printable(work.detail, kMaxDetailCharacters);
  }
}

bool has_most_queues(const auto& by_queue, Uid uid) {
  const auto count = std::distance(by_queue.lower_bound({uid, 0}), by_queue.upper_bound({uid, UINT32_MAX}));
  return static_cast<size_t>(count) >= kMaxQueuesPerUser;
}

}  // namespace

void SubmittedWork::note(const Client& runner, QueueReport report) {
  const QueueKey key{runner.peer.uid, report.queue};
  queues_.erase(key);
  ended_.erase(key);
  make_trustworthy(report.ended, kMaxEndedWork, key);
  if (!report.ended.empty()) {
    if (has_most_queues(ended_, key.first)) ended_.erase(ended_.lower_bound({key.first, 0}));
    ended_[key] = std::exchange(report.ended, {});
  }
  if (report.work.empty() || has_most_queues(queues_, key.first)) return;
  for (std::uint64_t* count : {&report.queued, &report.held, &report.ready})
    *count = std::min(*count, kMaxCountedJobs);
  make_trustworthy(report.work, kMaxQueuedWork, key);
  queues_[key] = {runner.id, std::move(report)};
}

Duration SubmittedWork::typical_run(Uid uid, const HolderTraits& job) const {
  const auto queue = queues_.find({uid, job.queue});
  if (job.job == 0 || queue == queues_.end()) return kForever;
  const std::vector<QueuedWork>& work = queue->second.report.work;
  const auto sweep = std::ranges::lower_bound(work, job.job, {}, &QueuedWork::last_job);
  return sweep != work.end() && sweep->first_job <= job.job ? sweep->typical_run.value_or(kForever)
                                                            : kForever;
}

bool SubmittedWork::has_only_other_groups(QueueKey queue, const HolderTraits& asker) const {
  return std::ranges::count(queues_.at(queue).report.work, asker.group_if_any(), &QueuedWork::group) == 0;
}

void SubmittedWork::on_client_closed(ClientId client) {
  for (auto& [key, queue] : queues_) {
    if (queue.runner != client) continue;
    queue.runner = 0;
    // Nobody will say when the jobs that run have ended, and their leases show them until then.
    std::erase_if(queue.report.work, [](const QueuedWork& work) { return work.queued + work.held == 0; });
  }
  std::erase_if(queues_, [](const auto& entry) { return entry.second.report.work.empty(); });
}

std::map<QueueKey, std::uint64_t> SubmittedWork::unasked() const {
  std::map<QueueKey, std::uint64_t> counts;
  for (const auto& [key, queue] : queues_) {
    if (queue.runner != 0) counts[key] = less(queue.report.ready, room_.count_from(key));
  }
  return counts;
}

bool SubmittedWork::has_plain_backlog() const {
  size_t sweeps = 0;
  for (const auto& [key, count] : unasked()) {
    if (count == 0) continue;
    for (const QueuedWork& work : queues_.at(key).report.work) {
      if (work.queued > 0 && (++sweeps > 1 || !work.detail.empty() || work.largest_bytes)) return false;
    }
  }
  return true;
}

std::vector<QueuedWork> SubmittedWork::ended_rows() const {
  std::vector<QueuedWork> rows;
  for (const auto& [key, ended] : ended_) {
    const size_t share = std::min(ended.size(), std::max<size_t>(kMaxEndedRows / ended_.size(), 1));
    rows.insert(rows.end(), ended.begin(), ended.begin() + static_cast<std::ptrdiff_t>(share));
  }
  return rows;
}

std::vector<UserBacklog> SubmittedWork::backlog_by_user() const {
  std::map<Uid, UserBacklog> sums;
  for (const auto& [key, queue] : queues_) {
    sums[key.first].held += queue.report.held;
    sums[key.first].jobs += less(queue.report.queued, room_.count_from(key));
  }
  std::vector<UserBacklog> backlogs;
  for (const auto& [uid, sum] : sums) {
    if (sum.jobs + sum.held > 0) backlogs.push_back({uid, sum.jobs, sum.held});
  }
  return backlogs;
}

std::uint64_t SubmittedWork::running_of(const QueuedWork& work) const {
  return std::ranges::count_if(leases_.all(), [&](const auto& entry) {
    const LeaseRecord& lease = entry.second.record;
    return lease.terms.uid == work.uid && lease.extras.queue == work.queue &&
           lease.extras.job >= work.first_job && lease.extras.job <= work.last_job;
  });
}

std::vector<QueuedWork> SubmittedWork::rows(size_t limit) const {
  std::vector<QueuedWork> rows;
  for (const auto& [key, queue] : queues_) {
    // Every queue has its share, so that one user's long queue hides nobody else's.
    const size_t share = std::max<size_t>(limit / queues_.size(), limit > 0 ? 1 : 0);
    for (const QueuedWork& work :
         std::span(queue.report.work).first(std::min(queue.report.work.size(), share))) {
      QueuedWork& row = rows.emplace_back(work);
      if (queue.runner != 0) continue;
      if (row.running > 0) row.running = running_of(row);
      if (row.queued > 0) row.detail = "its runner is stopped; `berth runner start` starts it";
    }
  }
  return rows;
}

}  // namespace berth
