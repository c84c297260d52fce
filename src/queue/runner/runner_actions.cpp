// Cancel, hold, resume, retry, change and clean.
#include <algorithm>

#include "os/clock.hpp"
#include "queue/runner/runner.hpp"
#include "slurm/folder.hpp"

namespace berth {

Result<Acted> Runner::handle(ClientId /*client*/, const ActOnJobs& act) {
  using Action = ActOnJobs::Action;
  if (act.action > Action::clean)
    return fail(ErrorCode::invalid, "your runner is older; run `berth runner stop`");
  if (auto known = check_exist(act.jobs); !known) return fail(std::move(known.error()));
  if (!is_loaded_) load();
  const bool names_slurm_jobs = !store_.slurm_jobs(act.jobs, act.states & states_for(act.action)).empty();
  if (names_slurm_jobs && act.changes_request() &&
      (act.action == Action::retry || act.jobs != JobRanges{JobRange()})) {
    return fail(ErrorCode::invalid,
                "a job in Slurm keeps its size, and Slurm decides the order; submit it again, or use "
                "`scontrol update`");
  }
  Acted acted{0, store_.tally(act.jobs)};
  if (act.action == Action::clean) {
    acted.count = clean(act, names_slurm_jobs);
    return acted;
  }
  acted.concerns_slurm = names_slurm_jobs && act.action < Action::change;
  const bool ends_running = act.action == Action::cancel && (act.states & any_of(JobState::running)) != 0;
  // They are ended even if that cannot be written: one of them may be what has filled the disk.
  std::vector<Attempt> cancelled = ends_running ? running_.among(act.jobs) : std::vector<Attempt>();
  for (const Attempt& attempt : cancelled) uncommitted_cancels_.insert(attempt.token);

  acted.count = store_.apply(act, wall_clock_ms(monotonic_now())) + cancelled.size();
  for (const JobId job : store_.give_slurm_order(act)) {
    ++acted.count;
    if (act.action == Action::cancel) acted.running.push_back({job, job});
  }
  for (Attempt& attempt : cancelled) {
    attempt.is_cancelled = true;
    store_.save_attempt(attempt);
    acted.running.push_back({attempt.job, attempt.job});
  }
  commit();
  std::ranges::sort(acted.running, {}, &JobRange::first);
  if (slurm_.has_work() || names_slurm_jobs) slurm_.hurry();
  // The waiting ones go first, so that none starts in the place of one that is cancelled with it.
  asker_.withdraw(act.jobs);
  for (const Attempt& attempt : cancelled) {
    running_.cancel(attempt.job);
    uncommitted_cancels_.erase(attempt.token);
  }
  if (act.action == Action::retry) suspects_.try_again();
  steer_clear_of_suspects();
  asker_.reload_lanes();
  if (act.action == Action::resume || act.action == Action::retry) asker_.allow_broker_start();
  return acted;
}

std::uint64_t Runner::clean(const ActOnJobs& act, bool names_slurm_jobs) {
  auto unused_folders = names_slurm_jobs ? store_.slurm_folders() : std::map<JobId, std::string>();
  // The logs first: on a full disk, that makes the room to record it.
  for (const JobId job : store_.jobs_to_clean(act))
    unlink((names_slurm_jobs ? log_of(store_.find(job).value().job) : paths_.log_of(job)).c_str());
  std::map<ClientId, Tally> before;
  for (const auto& [client, follower] : followers_) before.emplace(client, count_for(follower).tally);
  const std::uint64_t count = store_.apply(act, wall_clock_ms(monotonic_now()));
  commit();
  for (auto& [client, follower] : followers_) {
    const Tally left = store_.tally(follower.jobs);
    for (size_t state = 0; state < kJobStateCount; ++state)
      follower.cleaned.counts[state] = before.at(client).counts[state] - left.counts[state];
  }
  if (!names_slurm_jobs) return count;
  for (const auto& [submission, folder] : store_.slurm_folders()) unused_folders.erase(submission);
  for (const auto& [submission, folder] : unused_folders) slurm::Folder(folder).remove();
  return count;
}

}  // namespace berth
