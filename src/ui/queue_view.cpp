#include "ui/queue_view.hpp"

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "queue/job.hpp"

namespace berth {
namespace {

// `item` is a waiter or a lease.
bool is_part_of(const auto& item, const QueuedWork& work) {
  return item.uid == work.uid && item.queue == work.queue && item.job >= work.first_job &&
         item.job <= work.last_job;
}

void describe_sweep(QueueRow& row, const QueuedWork& work) {
  Tally tally;
  tally[JobState::running] = work.running;
  tally[JobState::queued] = work.queued;
  tally[JobState::held] = work.held;
  tally[JobState::succeeded] = work.succeeded;
  tally[JobState::failed] = work.failed;
  tally[JobState::cancelled] = work.cancelled;
  row.name = work.name;
  row.jobs = "jobs " + format_jobs({work.first_job, work.last_job});
  row.waiting = work.queued + work.held;
  row.total = tally.of(kAnyState);
  row.ended = tally.of(kFinished);
  row.counts = tally.describe();
}

QueueRow row_of(const WaiterStatus& waiter) {
  return {waiter.id,
          waiter.place,
          waiter.name,
          waiter.uid,
          waiter.job ? formatted("job {}", *waiter.job) : "",
          size_wanted(waiter),
          waiter.priority,
          waiter.waited,
          why_it_waits(waiter)};
}

QueueRow row_of(const QueuedWork& work) {
  return {.name = work.name,
          .uid = work.uid,
          .jobs = formatted("job {}", work.first_job),
          .wants = work.gpus == 0 ? "no GPU" : size_wanted({.bytes = work.bytes, .gpus = work.gpus}),
          .why = work.detail.empty() && work.queued > 0 ? "it waits its turn" : work.detail,
          .waiting = work.queued + work.held};
}

}  // namespace

QueueView queue_of(const Status& status) {
  QueueView view;
  std::set<const QueuedWork*> shown;
  for (const WaiterStatus& waiter : status.waiting) {
    const auto work = std::ranges::find_if(status.submitted,
                                           [&](const QueuedWork& each) { return is_part_of(waiter, each); });
    if (work != status.submitted.end() && !shown.insert(&*work).second) continue;
    QueueRow& row = view.rows.emplace_back(row_of(waiter));
    if (work != status.submitted.end() && work->first_job != work->last_job) describe_sweep(row, *work);
  }
  for (const QueuedWork& work : status.submitted) {
    const bool is_sweep = work.first_job != work.last_job;
    // A runner's report may be a moment older than a job's start.
    const auto holds_lease = [&](const LeaseStatus& lease) { return is_part_of(lease, work); };
    if (shown.contains(&work) ||
        (!is_sweep && (work.queued + work.held == 0 || std::ranges::any_of(status.leases, holds_lease))))
      continue;
    QueueRow& row = view.rows.emplace_back(row_of(work));
    if (is_sweep) describe_sweep(row, work);
  }
  std::uint64_t known_to_broker = status.waiting_count;
  for (const UserBacklog& user : status.backlog) {
    known_to_broker += user.jobs + user.held;
    view.held += user.held;
  }
  for (const QueueRow& row : view.rows) view.waiting += row.waiting;
  view.unlisted = less(known_to_broker, view.waiting);
  view.waiting += view.unlisted;
  return view;
}

}  // namespace berth
