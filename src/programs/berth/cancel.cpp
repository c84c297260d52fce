#include <csignal>
#include <map>
#include <set>
#include <thread>

#include "client/broker_session.hpp"
#include "keeper/job_control.hpp"
#include "os/clock.hpp"
#include "programs/berth/commands.hpp"
#include "programs/berth/job_choice.hpp"
#include "programs/berth/job_selection.hpp"
#include "ui/console.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

// Past the grace period: for an --on-cancel command, and for a driver to let go of a killed process.
constexpr Duration kPatience = 45s;

// A cancel is safe to repeat, so that is also how this waits for the jobs to end.
Result<int> cancel_leases(std::vector<LeaseId> ids, std::optional<Uid> user, bool no_wait) {
  int status = 0;
  std::map<LeaseId, JobControl> keeperless;
  std::vector<ProcessId> orphans;
  std::set<LeaseId> parts;
  const Time began = monotonic_now();
  Duration pause = 2ms;
  for (bool first = true;; first = false) {
    const auto reply = ask_broker<Cancelled>(Cancel{ids, first ? user : std::nullopt});
    if (!reply) return fail(reply.error());
    const Time now = monotonic_now();
    ids.clear();
    for (const CancelOutcome& outcome : reply->outcomes) {
      if (outcome.error && (first || outcome.error->code != ErrorCode::not_found))
        status = report(*outcome.error);
      // With no keeper to say why it ended, its runner would take that for a failure, and might retry it.
      if (const auto job = first && !outcome.orphans.empty() ? job_of_lease(outcome.id).value_or(std::nullopt)
                                                             : std::nullopt) {
        if (const auto told = cancel_jobs({{*job, *job}}, true); !told) say(told.error().message);
      }
      if (outcome.stopped_keeper) send_signal(*outcome.stopped_keeper, SIGCONT);
      if (!outcome.orphans.empty()) {
        orphans = outcome.orphans;
        const JobControl::Rules rules{kNever, reply->kill_grace, outcome.mps_pipe_directory};
        JobControl& control =
            keeperless.try_emplace(outcome.id, rules, JobControl::Hooks{[&] { return orphans; }, say})
                .first->second;
        control.end(Cause::cancelled);
        control.advance(now);
      }
      for (const LeaseId part : outcome.parts) {
        if (parts.insert(part).second) ids.push_back(part);
      }
      // Nobody else would follow TERM with KILL for a job that has no keeper.
      if (outcome.ending && (!no_wait || keeperless.contains(outcome.id))) ids.push_back(outcome.id);
    }
    if (ids.empty()) return status;
    if (now - began > reply->kill_grace + kPatience) {
      return fail(ErrorCode::timed_out,
                  "{} still has processes after {}; they may be stuck in the driver, or be another user's: "
                  "see `berth status`",
                  format_lease_id(ids.front()), format_duration(now - began));
    }
    std::this_thread::sleep_for(pause);
    pause = std::min<Duration>(2 * pause, 100ms);
  }
}

}  // namespace

Result<int> cancel_command(Arguments arguments) {
  Options options(
      "cancel ID...|--all|--user NAME",
      "Withdraws waiting requests, and ends jobs: TERM first, and KILL after kill_grace.\n"
      "Returns when they are gone. An ID is a lease, like L42, or submitted jobs, like 7 or 7-106.");
  options.operands({"JOB|LEASE"});
  bool no_wait = false;
  JobSelection selection(options, "every job that you have submitted");
  std::optional<Uid> user;
  options.option("user", "NAME", "all that this user holds, waits for or has queued", user, parse_user);
  options.flag("no-wait", "return once the jobs have been told", no_wait);
  auto words = options.parse(arguments, 0, kAnyNumber);
  if (!words) return fail(std::move(words.error()));
  const bool all = selection.is_given();
  if (user && (all || !words->empty()))
    return fail(ErrorCode::invalid, "--user covers all of that user's jobs; give it no ID and no --all");
  if (user) return cancel_leases({}, user, no_wait);
  const auto ids = take_lease_ids(*words);
  if (!ids) return fail(ids.error());
  int status = 0;
  if (ids->empty() || !words->empty() || all) {
    const auto jobs = selection.require(arguments, *words);
    auto cancelled = jobs.and_then(
        [&](const JobRanges& chosen) { return cancel_jobs(chosen, no_wait, selection.states()); });
    if (!cancelled && !all && (!jobs || cancelled.error().code == ErrorCode::not_found))
      cancelled.error().message += " (a lease is written like L42)";
    if (!jobs) return fail(cancelled.error());
    if (!cancelled) status = report(cancelled.error());
  }
  if (ids->empty()) return status;
  return cancel_leases(*ids, std::nullopt, no_wait).map([&](int its_status) {
    return std::max(status, its_status);
  });
}

}  // namespace berth
