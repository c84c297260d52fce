#include "broker/waiting/submitted_work.hpp"

#include "base/text.hpp"

namespace berth {
namespace {

// So that sums cannot wrap.
constexpr std::uint64_t kMaxCountedJobs = std::uint64_t{1} << 32U;
constexpr size_t kMaxQueuesPerUser = 8;
constexpr size_t kMaxDetailCharacters = 200;

}  // namespace

void SubmittedWork::note(const Client& runner, Backlog backlog) {
  for (std::uint64_t* count : {&backlog.jobs, &backlog.ready}) *count = std::min(*count, kMaxCountedJobs);
  backlogs_[runner.id] = {runner.peer.uid, backlog};
}

void SubmittedWork::note(const Client& runner, QueueReport report) {
  const Uid uid = runner.peer.uid;
  queues_.erase({uid, report.queue});
  const auto others = std::distance(queues_.lower_bound({uid, 0}), queues_.upper_bound({uid, UINT32_MAX}));
  if (report.work.empty() || static_cast<size_t>(others) >= kMaxQueuesPerUser) return;
  for (std::uint64_t* count : {&report.queued, &report.held}) *count = std::min(*count, kMaxCountedJobs);
  report.work.resize(std::min(report.work.size(), kMaxQueuedWork));
  for (QueuedWork& work : report.work) {
    work.uid = uid;
    work.queue = report.queue;
    work.name = printable(work.name, kMaxNameCharacters);
    work.detail = printable(work.detail, kMaxDetailCharacters);
  }
  const std::uint32_t queue = report.queue;
  queues_[{uid, queue}] = {runner.id, std::move(report)};
}

Duration SubmittedWork::typical_run(Uid uid, const HolderTraits& job) const {
  const auto queue = queues_.find({uid, job.queue});
  if (job.job == 0 || queue == queues_.end()) return kForever;
  const std::vector<QueuedWork>& work = queue->second.report.work;
  const auto sweep = std::ranges::lower_bound(work, job.job, {}, &QueuedWork::last_job);
  return sweep != work.end() && sweep->first_job <= job.job ? sweep->typical_run.value_or(kForever)
                                                            : kForever;
}

void SubmittedWork::on_client_closed(ClientId client) {
  backlogs_.erase(client);
  for (auto& [key, queue] : queues_) {
    if (queue.runner != client) continue;
    queue.runner = 0;
    // Nobody will say when the jobs that run have ended, and their leases show them until then.
    std::erase_if(queue.report.work, [](const QueuedWork& work) { return work.queued + work.held == 0; });
  }
  std::erase_if(queues_, [](const auto& entry) { return entry.second.report.work.empty(); });
}

std::vector<UserBacklog> SubmittedWork::backlog_by_user() const {
  std::map<Uid, UserBacklog> sums;
  std::set<std::pair<Uid, std::uint32_t>> asking;
  for (const auto& [client, entry] : backlogs_) {
    sums[entry.first].jobs += entry.second.jobs;
    asking.emplace(entry.first, entry.second.queue);
  }
  for (const auto& [key, queue] : queues_) {
    sums[key.first].held += queue.report.held;
    if (asking.contains(key)) continue;
    // A runner that has asked for all that it has, and has never had more, has told of no backlog.
    const auto is_of_this_queue = [&, &key = key](const auto& entry) {
      const Acquire& asked = entry.second.request;
      return asked.extras.job != 0 && std::pair(asked.terms.uid, asked.extras.queue) == key;
    };
    if (std::ranges::none_of(room_.all(), is_of_this_queue)) sums[key.first].jobs += queue.report.queued;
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
