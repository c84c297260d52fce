#include "programs/web/own_queue.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/text.hpp"
#include "programs/web/access.hpp"
#include "programs/web/job_details.hpp"
#include "protocol/fields.hpp"
#include "protocol/lines.hpp"

namespace berth {
namespace {

constexpr size_t kMaxUnanswered = 16;

// It runs on the worker. Any failure is an answer, since the rest of the dashboard must go on.
Result<std::string> ask_runner(JobRange jobs, std::optional<JobId> log_of, bool may_start_runner) {
  try {
    RunnerLink runner;
    const auto listens = runner.try_connect();
    if (!listens) return fail(listens.error());
    if (!*listens && !may_start_runner)
      return fail(ErrorCode::unavailable, "your runner is stopped; `berth runner start` starts it");
    return describe_jobs(runner, jobs, log_of);
  } catch (const CannotLook& failure) {
    return fail(ErrorCode::system, "{}", failure.what());
  }
}

void wake_runner() {
  try {
    // A runner that cannot start says why when a row is opened, and to `berth jobs`.
    std::ignore = RunnerLink().ask<JobCount>(CountJobs{});
  } catch (const CannotLook&) {
    return;
  }
}

}  // namespace

bool is_from_owner(const HttpRequest& request) {
  // A proxy that the owner runs would otherwise make everyone the owner.
  return request.visitor.uid == geteuid() && request.forwarded_for.empty() && names_loopback(request.host);
}

void OwnQueue::follow(const Status& status, bool owner_looks) {
  const auto is_own = [&](const QueuedWork& work) { return work.uid == geteuid() && work.queue == id(); };
  const bool has_unfinished = std::ranges::any_of(status.submitted, is_own);
  if (has_unfinished || std::ranges::any_of(status.ended, is_own)) {
    has_unfinished_jobs_ = has_unfinished;
    informed_broker_ = status.broker.pid;
  }
  if (!owner_looks || has_unfinished_jobs_ || informed_broker_ == status.broker.pid) return;
  informed_broker_ = status.broker.pid;
  if (exists(paths_.store())) worker_.run(wake_runner);
}

void OwnQueue::serve(HttpServer::ExchangeId id, const HttpRequest& request) {
  if (!is_from_owner(request)) {
    return server_.respond(
        id, text_response(403,
                          "Jobs' details are shown only to their owner. To see your own, run "
                          "`berth web` yourself, and open it on its host or through `ssh -L`."));
  }
  const auto jobs = parse_jobs({request.jobs.value_or("")});
  const auto log_of = request.log ? to_integer<JobId>(*request.log) : std::nullopt;
  if (!jobs || jobs->size() != 1 || (request.log && !jobs->front().contains(log_of.value_or(0)))) {
    return server_.respond(
        id,
        text_response(400, "Give one range of jobs, and perhaps one of them for its log: ?jobs=7-36&log=9."));
  }
  if (!exists(paths_.store())) return server_.respond(id, text_response(404, "You have submitted no jobs."));
  if (unanswered_ >= kMaxUnanswered) {
    return server_.respond(
        id, text_response(
                503, formatted("{} questions wait for your runner already; try again.", kMaxUnanswered)));
  }
  ++unanswered_;
  worker_.run(
      [this, id, mailbox = mailbox_, range = jobs->front(), log_of, may_start = !has_unfinished_jobs_] {
        const auto answer = ask_runner(range, log_of, may_start);
        mailbox->post([this, id, json = answer ? *answer : to_json(answer.error())] {
          --unanswered_;
          server_.respond(id, {200, "application/json", shared_text(json)});
        });
      });
}

}  // namespace berth
