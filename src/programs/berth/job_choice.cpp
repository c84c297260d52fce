#include "programs/berth/job_choice.hpp"

#include <algorithm>
#include <set>

#include "base/text.hpp"
#include "client/broker_session.hpp"
#include "client/lease_variables.hpp"
#include "job/snapshot.hpp"
#include "os/users.hpp"
#include "programs/berth/snapshot_taking.hpp"
#include "ui/console.hpp"

namespace berth {

Result<std::vector<LeaseId>> take_lease_ids(std::vector<std::string>& words) {
  const auto leases = std::stable_partition(words.begin(), words.end(), [](const std::string& word) {
    return !word.starts_with('L') && !word.starts_with('l') && !parse_lease_id(word);
  });
  auto ids = parse_lease_ids({leases, words.end()});
  words.erase(leases, words.end());
  return ids;
}

Result<JobRanges> chosen_jobs(Arguments arguments, const std::vector<std::string>& words, bool all) {
  const std::string_view command = arguments[0];
  if (all && !words.empty())
    return fail(ErrorCode::invalid, "--all and an ID contradict each other; give `berth {}` one of them",
                command);
  if (!all && words.empty())
    return fail(ErrorCode::invalid, "an ID is missing; write `berth {0} ID...`, or `berth {0} --all`",
                command);
  return all ? JobRanges{JobRange()} : parse_jobs(words);
}

Result<std::optional<JobId>> job_of_lease(LeaseId lease) {
  const auto reply = ask_broker<StatusReply>(GetStatus{});
  if (!reply) return fail(reply.error());
  const auto find_in = [&](const auto& rows) -> std::optional<JobId> {
    const auto row = std::ranges::find_if(rows, [&](const auto& each) { return each.id == lease; });
    return row != rows.end() && is_in_own_queue(*row) ? row->job : std::nullopt;
  };
  const auto running = find_in(reply->status.leases);
  return running ? running : find_in(reply->status.waiting);
}

Result<JobRange> queue_jobs(RunnerLink& runner, Submit submit, std::vector<std::string> warnings) {
  submit.token = new_token("");
  const std::string snapshot = submit.shares_snapshot ? "" : submit.submission.snapshot;
  const auto answer = runner.ask<Submitted>(std::move(submit));
  if (!answer) discard_snapshot(snapshot, answer.error());
  return answer.map([&](const Submitted& submitted) {
    warnings.insert(warnings.end(), submitted.warnings.begin(), submitted.warnings.end());
    for (const std::string& warning : warnings) say("warning: " + warning);
    return submitted.jobs;
  });
}

Result<> print_job_numbers(JobRange jobs) {
  return print(format_jobs(jobs) + "\n").map_error([&](const Error& error) {
    return Error{ErrorCode::system,
                 formatted("it is queued as {}, but berth {}", format_jobs(jobs), error.message)};
  });
}

// The job is no part of a lease that this process runs under, and so not bound to its GPUs.
std::vector<std::string> environment_to_submit() {
  Environment environment = Environment::inherited();
  drop_lease_variables(environment);
  CodeSnapshot::drop_from(environment);
  // Python holds back what it prints to a file, and loses that when the job is ended.
  if (!environment.get("PYTHONUNBUFFERED")) environment.set("PYTHONUNBUFFERED", "1");
  return std::move(environment.entries());
}

Result<> check_could_be_granted(Acquire request) {
  request.check_only = true;
  const Paths broker = client_paths();
  request.token = new_token(broker.socket);
  const auto checked = ask_broker<Done>(request);
  if (checked) {
    // A sweep is checked once for each kind of request that it has.
    static std::set<std::string> said;
    for (const std::string& notice : checked->notices) {
      if (said.insert(notice).second) say("warning: " + notice);
    }
    return {};
  }
  const ErrorCode code = checked.error().code;
  // With no trace of a broker there, BERTH_SOCKET is more likely wrong than its broker down.
  const bool is_mistaken = broker.scope == Paths::Scope::other && !exists(broker.socket);
  if (is_mistaken || (code != ErrorCode::unavailable && !is_temporary(code))) return fail(checked.error());
  say(formatted("warning: the request could not be checked: {}", checked.error().message));
  return {};
}

Result<Uid> parse_user(std::string_view text) {
  if (const auto uid = to_integer<Uid>(text)) return *uid;
  if (const auto uid = find_uid(std::string(text))) return *uid;
  return fail(ErrorCode::invalid, "{} is not a user of this host; give a login name or a uid", quote(text));
}

std::string count_of_jobs(std::uint64_t count) { return formatted("{} job{}", count, count == 1 ? "" : "s"); }

}  // namespace berth
