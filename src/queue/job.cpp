#include "queue/job.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace berth {
namespace {

Result<JobRange> parse_job_range(std::string_view text) {
  const size_t dash = text.find('-');
  const auto first = to_integer<JobId>(text.substr(0, dash));
  const auto last = dash == std::string_view::npos ? first : to_integer<JobId>(text.substr(dash + 1));
  if (first && last && *first >= 1 && *first <= *last && *last < kHighestJobId)
    return JobRange{*first, *last};
  return fail(ErrorCode::invalid, "{} is not a job; give a number that `berth jobs` shows, like 7 or 7-106",
              quote(text));
}

}  // namespace

std::string format_jobs(JobRange jobs) {
  return jobs.count() == 1 ? std::to_string(jobs.first) : formatted("{}-{}", jobs.first, jobs.last);
}

void append_job(JobRanges& jobs, JobId job) {
  if (jobs.empty() || jobs.back().last + 1 != job) jobs.push_back({job, job});
  jobs.back().last = job;
}

void JobGroup::add(JobId job) {
  constexpr size_t kMaxRangesShown = 6;
  ++count;
  append_job(jobs, job);
  jobs.resize(std::min(jobs.size(), kMaxRangesShown));
}

std::string JobGroup::numbers() const {
  std::string text;
  std::uint64_t named = 0;
  for (const JobRange& range : jobs) {
    text += (text.empty() ? "" : ",") + format_jobs(range);
    named += range.count();
  }
  return named < count ? text + ",..." : text;
}

std::string MixedCode::describe() const {
  std::vector<std::string> parts;
  parts.reserve(versions.size() + 1);
  for (const JobGroup& version : versions)
    parts.push_back(formatted("{} ran {}", version.numbers(), version.trait));
  if (count > versions.size()) parts.push_back(formatted("and {} more versions", count - versions.size()));
  return "the jobs of one sweep ran different code: " + printable(join(parts, "; "));
}

Result<JobRanges> parse_jobs(const std::vector<std::string>& words) {
  JobRanges ranges;
  for (const std::string& word : words) {
    for (const std::string_view part : split(word, ',')) {
      const auto range = parse_job_range(trim(part));
      if (!range) return fail(range.error());
      ranges.push_back(*range);
    }
  }
  std::ranges::sort(ranges, {}, &JobRange::first);
  JobRanges merged;
  for (const JobRange& range : ranges) {
    // Neighbours stay apart, so that a number which names no job is noticed.
    if (merged.empty() || range.first > merged.back().last) merged.push_back(range);
    merged.back().last = std::max(merged.back().last, range.last);
  }
  return merged;
}

std::vector<JobState> each_of(JobStates states) {
  std::vector<JobState> each;
  for (size_t number = 0; number < kJobStateCount; ++number) {
    if (const auto state = static_cast<JobState>(number); is_in(state, states)) each.push_back(state);
  }
  return each;
}

std::string ListedJob::whole_detail() const {
  const std::string& detail = latest.detail;
  if (last_failure.empty()) return detail;
  return formatted("{}{}(last time: {})", detail, detail.empty() ? "" : " ", last_failure);
}

std::uint64_t Tally::of(JobStates states) const {
  std::uint64_t sum = 0;
  for (size_t state = 0; state < std::min(counts.size(), kJobStateCount); ++state)
    sum += (states >> state & 1U) != 0 ? counts[state] : 0;
  return sum;
}

std::string Tally::describe() const {
  using enum JobState;
  std::vector<std::string> parts;
  for (const JobState state : {running, queued, held, succeeded, failed, cancelled, lost}) {
    if (const std::uint64_t count = of(state == queued ? any_of(queued, blocked) : any_of(state)))
      parts.push_back(formatted("{} {}", count, to_string(state)));
  }
  return join(parts, ", ");
}

std::string display_name(const std::string& name, std::optional<std::int64_t> index) {
  const std::string suffix = index ? formatted("[{}]", *index) : "";
  return printable(name, kMaxNameCharacters - suffix.size()) + suffix;
}

std::vector<std::string> arguments_for(const Submission& sweep, MemberPlace place, std::string_view line) {
  const Command& command = sweep.command;
  return member_filling(command, sweep.grid.params_of(place.index), place)
      .arguments(command.arguments.empty() ? shell_command(std::string(line), command.shell)
                                           : command.arguments);
}

Result<> for_each_index(const Submission& submission,
                        const std::function<Result<>(std::optional<std::int64_t>)>& visit) {
  if (submission.array.empty()) return visit(std::nullopt);
  for (const IndexRun& run : submission.array) {
    for (std::uint64_t place = 0; place < run.count; ++place) {
      if (auto visited = visit(run.first + static_cast<std::int64_t>(place) * run.step); !visited)
        return visited;
    }
  }
  return {};
}

std::uint64_t Submission::job_count() const {
  std::uint64_t count = 0;
  for (const IndexRun& run : array) count += std::min(run.count, kHighestJobId);
  return array.empty() ? 1 : count;
}

}  // namespace berth
