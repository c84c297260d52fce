#include "programs/berth/longer_limits.hpp"

#include <algorithm>

#include "client/broker_session.hpp"
#include "programs/berth/job_choice.hpp"
#include "programs/berth/job_reader.hpp"
#include "ui/console.hpp"

namespace berth {
namespace {

Result<LeaseId> lease_of(const ListedJob& job, const Status& status) {
  if (job.in_slurm)
    return fail(ErrorCode::invalid,
                "it runs in Slurm, where only an administrator can lengthen a job; ask one");
  if (job.gpus == 0)
    return fail(ErrorCode::invalid,
                "it runs with --gpus 0, and only a lease can be lengthened; give the new --time-limit to "
                "`berth retry`");
  const auto lease = std::ranges::find_if(
      status.leases, [&](const LeaseStatus& each) { return is_in_own_queue(each) && each.job == job.id; });
  if (lease != status.leases.end()) return lease->id;
  return fail(ErrorCode::busy, "it is just starting or ending; try again");
}

}  // namespace

std::optional<Duration> time_limit_of(const ActOnJobs& act) {
  const GivenOptions& options = act.amendment.options;
  if (std::ranges::count(options, "time-limit", &GivenOption::name) == 0) return std::nullopt;
  JobSpec spec;
  act.amendment.apply_to(spec);
  return spec.request.terms.time_limit;
}

Result<bool> lengthen_lease(LeaseId lease, Duration time_limit) {
  return ask_broker<Done>(Lengthen{lease, time_limit}).map([](const Done& done) {
    for (const std::string& notice : done.notices) say(notice);
    return done.notices.empty();
  });
}

Result<std::uint64_t> lengthen_running_jobs(RunnerLink& runner, const ActOnJobs& act, bool is_broad) {
  const auto limit = time_limit_of(act);
  if (!limit || !is_in(JobState::running, act.states)) return 0;
  ActOnJobs stored{ActOnJobs::Action::change, {}, any_of(JobState::running)};
  stored.amendment.options = act.amendment.options;
  std::erase_if(stored.amendment.options,
                [](const GivenOption& option) { return option.name != "time-limit"; });
  std::optional<Status> status;
  std::uint64_t count = 0;
  const auto lengthen = [&](const ListedJob& job) -> Result<> {
    const bool needs_broker = !job.in_slurm && job.gpus != 0;
    if (!needs_broker && is_broad) return {};
    if (needs_broker && !status) {
      auto reply = ask_broker<StatusReply>(GetStatus{});
      if (!reply) return fail(std::move(reply.error()));
      status = std::move(reply->status);
    }
    const auto is_longer = lease_of(job, status.value_or(Status())).and_then([&](LeaseId lease) {
      return lengthen_lease(lease, *limit);
    });
    if (!is_longer) return fail(is_longer.error().code, "job {}: {}", job.id, is_longer.error().message);
    if (!*is_longer) return {};
    ++count;
    stored.jobs = {job.ids()};
    return runner.ask<Acted>(stored).map([](const Acted&) {});
  };
  return JobReader(runner, {}).for_each_row({act.jobs, any_of(JobState::running)}, lengthen).map([&] {
    return count;
  });
}

}  // namespace berth
