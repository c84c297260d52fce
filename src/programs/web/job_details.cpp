#include "programs/web/job_details.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "codec/codec.hpp"
#include "os/stream.hpp"
#include "protocol/lines.hpp"
#include "ui/job_words.hpp"
#include "ui/plain_lines.hpp"

namespace berth {
namespace {

constexpr std::uint32_t kJobsDescribed = 200;
constexpr size_t kLongestParams = 400;
constexpr size_t kLogTailBytes = 64U << 10U;
constexpr size_t kLogLinesShown = 30;

struct JobRow {
  JobId id = 0;
  /// "7", or "7-36" for jobs that never started and are alike.
  std::string ids;
  std::string params;
  JobState state = JobState::queued;
  std::string size;
  std::string peak;
  std::string reason;
  bool has_run = false;
};
void fields(FieldWriter& field, JobRow& row) {
  field("id", row.id)("ids", row.ids)("params", row.params)("state", row.state)("size", row.size);
  field("peak", row.peak)("reason", row.reason)("has_run", row.has_run);
}

struct LogEnd {
  JobId job = 0;
  std::vector<std::string> lines;
  /// Why it has no lines.
  std::string note;
};
void fields(FieldWriter& field, LogEnd& log) { field("job", log.job)("lines", log.lines)("note", log.note); }

Result<LogEnd> end_of_log(RunnerLink& runner, JobId job) {
  return runner.ask<JobDetails>(DescribeJob{job}).map([&](const JobDetails& details) {
    if (details.log_replaced_by)
      return LogEnd{job, {}, formatted("Job {} has since taken its log file.", *details.log_replaced_by)};
    LogEnd log{job};
    if (!details.log_is_anothers) log.lines = plain_lines(read_tail(details.log, 0, kLogTailBytes));
    log.lines.erase(log.lines.begin(), log.lines.end() - static_cast<std::ptrdiff_t>(
                                                             std::min(log.lines.size(), kLogLinesShown)));
    if (log.lines.empty()) log.note = "Its log is empty, or has been removed.";
    return log;
  });
}

}  // namespace

Result<std::string> describe_jobs(RunnerLink& runner, JobRange jobs, std::optional<JobId> log_of) {
  const auto count = runner.ask<JobCount>(CountJobs{.jobs = {jobs}, .wants_errors = true});
  if (!count) return fail(count.error());
  std::vector<JobRow> rows;
  std::uint64_t unlisted = count->tally.of(kAnyState);
  using enum JobState;
  for (const JobStates states :
       {any_of(failed, lost), any_of(running), any_of(cancelled, succeeded), kUnstarted}) {
    if (count->tally.of(states) == 0 || rows.size() >= kJobsDescribed) continue;
    const auto list = runner.ask<JobList>(
        ListJobs{{jobs}, states, kJobsDescribed - static_cast<std::uint32_t>(rows.size())});
    if (!list) return fail(list.error());
    for (const ListedJob& job : list->jobs) {
      rows.push_back({job.id, format_jobs(job.ids()), own_part(job, kLongestParams), job.state,
                      size_in_words(job), peak_and_share(job), reason_in_words(job), job.attempts > 0});
      unlisted = less(unlisted, job.ids().count());
    }
  }
  if (const auto first = std::ranges::find(rows, true, &JobRow::has_run); !log_of && first != rows.end())
    log_of = first->id;
  std::optional<LogEnd> log;
  if (log_of) {
    auto read = end_of_log(runner, *log_of);
    if (!read) return fail(std::move(read.error()));
    log = std::move(*read);
  }
  return json_object([&](FieldWriter& field) {
    field("errors", plain_lines(error_groups_in_words(count->errors)))("jobs", rows);
    field("unlisted", unlisted)("log", log);
  });
}

}  // namespace berth
