#include "ui/queue_view.hpp"

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "job/placeholders.hpp"

namespace berth {
namespace {

// `item` is a waiter or a lease.
bool is_part_of(const auto& item, const QueuedWork& work) {
  return item.uid == work.uid && item.queue == work.queue && item.job >= work.first_job &&
         item.job <= work.last_job;
}

// With `*` for what differs from job to job, which makes it a pattern for `berth jobs --name` too.
std::string common_name(const QueuedWork& work) {
  std::string name;
  size_t copied = 0;
  for (const Placeholder& placeholder : placeholders_in(work.name)) {
    if (placeholder.is_doubled) continue;
    name += work.name.substr(copied, placeholder.at - copied) + '*';
    copied = placeholder.end();
  }
  return name + work.name.substr(copied);
}

std::string sizes_of(const QueuedWork& work) {
  if (work.gpus == 0) return "no GPU";
  const std::string least = size_wanted({.bytes = work.bytes, .gpus = work.gpus});
  return work.largest_bytes ? formatted("{} to {}", least, format_bytes(*work.largest_bytes)) : least;
}

void identify(QueueRow& row, const QueuedWork& work) {
  row.range = {work.first_job, work.last_job};
  row.queue = work.queue;
}

void describe_sweep(QueueRow& row, const QueuedWork& work) {
  Tally tally;
  tally[JobState::running] = work.running;
  tally[JobState::queued] = work.queued;
  tally[JobState::held] = work.held;
  tally[JobState::succeeded] = work.succeeded;
  tally[JobState::failed] = work.failed;
  tally[JobState::cancelled] = work.cancelled;
  row.name = common_name(work);
  row.jobs =
      (work.first_job == work.last_job ? "job " : "jobs ") + format_jobs({work.first_job, work.last_job});
  if (work.largest_bytes) row.wants = sizes_of(work);
  row.failed = work.failed;
  row.waiting = work.queued + work.held;
  row.total = tally.of(kAnyState);
  row.ended = tally.of(kFinished);
  row.counts = tally.describe();
}

QueueRow row_of(const WaiterStatus& waiter) {
  return {.id = waiter.id,
          .place = waiter.place_is_firm ? waiter.place : 0,
          .name = waiter.name,
          .uid = waiter.uid,
          .jobs = waiter.job ? formatted("job {}", *waiter.job) : "",
          .wants = size_wanted(waiter),
          .priority = waiter.priority,
          .waited = waiter.waited,
          .why = why_it_waits(waiter),
          .group = waiter.group};
}

QueueRow row_of(const QueuedWork& work) {
  QueueRow row{.name = common_name(work),
               .uid = work.uid,
               .jobs = formatted("job {}", work.first_job),
               .wants = sizes_of(work),
               .why = work.detail.empty() && work.queued > 0 ? "it waits its turn" : work.detail,
               .waiting = work.queued + work.held,
               .group = work.group};
  identify(row, work);
  return row;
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
    if (work == status.submitted.end()) continue;
    identify(row, *work);
    if (work->first_job != work->last_job) describe_sweep(row, *work);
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

std::vector<QueueRow> ended_work_of(const Status& status) {
  std::vector<QueueRow> rows;
  rows.reserve(status.ended.size());
  for (const QueuedWork& work : status.ended) {
    QueueRow& row = rows.emplace_back(row_of(work));
    describe_sweep(row, work);
    row.ended_ms = work.ended_ms;
  }
  std::ranges::stable_sort(rows, std::greater{}, &QueueRow::ended_ms);
  return rows;
}

}  // namespace berth
