
#include "client/broker_session.hpp"
#include "programs/berth/commands.hpp"
#include "programs/berth/job_choice.hpp"
#include "ui/console.hpp"

namespace berth {
namespace {

Result<std::vector<LeaseId>> leases_of_running(const JobRanges& jobs) {
  const auto reply = ask_broker<StatusReply>(GetStatus{.max_waiting = 0});
  if (!reply) return fail(reply.error());
  std::vector<LeaseId> leases;
  for (const JobRange& range : jobs) {
    const size_t before = leases.size();
    for (const LeaseStatus& lease : reply->status.leases) {
      if (is_in_own_queue(lease) && range.contains(*lease.job)) leases.push_back(lease.id);
    }
    if (leases.size() > before) continue;
    return fail(ErrorCode::not_found,
                "job {} does not run on this host, so nothing was requeued; use `berth retry` for one that "
                "has ended, and `scontrol requeue` for one in Slurm",
                format_jobs(range));
  }
  return leases;
}

}  // namespace

Result<int> requeue_command(Arguments arguments) {
  Options options(
      "requeue ID...",
      "Preempts running jobs by hand. Each gets its --preempt-signal and its grace, and a submitted\n"
      "one is then queued again with its age. An ID is a job, like 7 or 7-106, or a lease, like L42.");
  options.operands({"JOB|LEASE"});
  auto words = options.parse(arguments, 1, kAnyNumber);
  if (!words) return fail(std::move(words.error()));
  auto leases = take_lease_ids(*words);
  if (!leases) return fail(leases.error());
  if (!words->empty()) {
    const auto of_jobs = parse_jobs(*words).and_then(leases_of_running);
    if (!of_jobs) return fail(of_jobs.error());
    leases->insert(leases->end(), of_jobs->begin(), of_jobs->end());
  }
  int status = 0;
  size_t told = 0;
  for (const LeaseId lease : *leases) {
    const auto done = ask_broker<Done>(Preempt{lease});
    if (done) ++told;
    if (!done) status = report(done.error());
  }
  if (told > 0) say(count_of_jobs(told) + " told to make way");
  return status;
}

}  // namespace berth
