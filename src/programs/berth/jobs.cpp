#include <unistd.h>

#include "os/clock.hpp"
#include "programs/berth/commands.hpp"
#include "programs/berth/job_reader.hpp"
#include "programs/berth/job_selection.hpp"
#include "programs/berth/job_views.hpp"
#include "programs/berth/output_form.hpp"
#include "programs/berth/slurm_options.hpp"

namespace berth {
namespace {

// The jobs of a grid that have not started are one row, unless there are so few that each can be seen.
constexpr std::uint64_t kMostJobsUnfolded = 40;

Result<> print_json(JobReader& reader, const ListJobs& wanted, std::int64_t now_ms) {
  Pages output;
  std::string_view separator = "[";
  const auto write_row = [&](ListedJob& row) {
    RowAsJson json(row, now_ms);
    return reader.for_each_member(std::move(row), [&](const ListedJob& job) {
      return output.add(std::exchange(separator, ",\n")).and_then([&] {
        return output.add(json.of_member(job));
      });
    });
  };
  return reader.for_each_row(wanted, write_row)
      .and_then([&] { return output.add(separator == "[" ? "[]\n" : "]\n"); })
      .and_then([&] { return output.finish(); });
}

Result<> print_csv(JobReader& reader, const ListJobs& wanted, std::int64_t now_ms) {
  Params columns;
  const auto note_names = [&](const ListedJob& row) {
    for (const Param& param : row.params) {
      if (find_param(columns, param.name) == nullptr) columns.push_back(param);
    }
    return Result<>();
  };
  Pages output;
  const auto write_job = [&](const ListedJob& job) { return output.add(job_as_csv(job, columns, now_ms)); };
  return reader.for_each_row(wanted, note_names)
      .and_then([&] { return output.add(csv_header_of_jobs(columns)); })
      .and_then([&] {
        return reader.for_each_row(
            wanted, [&](ListedJob& row) { return reader.for_each_member(std::move(row), write_job); });
      })
      .and_then([&] { return output.finish(); });
}

Result<> print_table(JobReader& reader, const ListJobs& wanted, Tally tally, std::int64_t now_ms,
                     const std::string& group) {
  Result<std::vector<ListedJob>> rows =
      wanted.is_overview ? reader.overview(wanted.jobs, tally) : std::vector<ListedJob>();
  const JobReader::Visit keep = [&](const ListedJob& job) {
    rows->push_back(job);
    return Result<>();
  };
  if (auto read = wanted.is_overview ? Result<>() : reader.for_each_row(wanted, keep); !read) return read;
  if (!rows) return fail(std::move(rows.error()));
  std::uint64_t shown = 0;
  // Jobs may have moved on since they were counted.
  const bool shows_all = !wanted.is_overview && wanted.states == kAnyState;
  if (shows_all) tally = {};
  for (ListedJob& row : std::exchange(*rows, {})) {
    shown += row.ids().count();
    if (shows_all) tally[row.state] += row.ids().count();
    const bool unfolds =
        !row.params.empty() && (!wanted.is_overview || rows->size() + row.ids().count() <= kMostJobsUnfolded);
    if (auto kept = unfolds ? reader.for_each_member(std::move(row), keep) : keep(row); !kept) return kept;
  }
  const std::uint64_t hidden = wanted.is_overview ? less(tally.of(kAnyState), shown) : 0;
  const std::string none = wanted.states == kAnyState ? "" : "No job matches. In other states: ";
  return print(formatted(
      "{}{}{}{}\n", rows->empty() ? none : jobs_table(*rows, now_ms, Display::of(STDOUT_FILENO)) + "\n",
      tally.describe(), in_group(group), hidden == 0 ? "" : formatted("; --all shows {} more", hidden)));
}

Result<> print_one(RunnerLink& runner, JobReader& reader, const ListJobs& wanted, std::int64_t now_ms) {
  const auto details = runner.ask<JobDetails>(DescribeJob{wanted.jobs[0].first});
  if (!details) return fail(details.error());
  return reader.for_each_row(wanted,
                             [&](ListedJob& job) { return print(job_in_full(job, *details, now_ms)); });
}

}  // namespace

Result<int> jobs_command(Arguments arguments) {
  Options options("jobs [OPTIONS] [ID...]",
                  "Lists your submitted jobs: those that run, the next to start and the last to have ended.\n"
                  "For one ID it shows all about that job.");
  options.operands({"JOB"});
  JobSelection selection(options, "list every job");
  selection.lets_all_go_with_ids = true;
  OutputForm form(options, "print every job, as a JSON array",
                  "print every job, with a column for each parameter");
  auto words = options.parse(arguments, 0, kAnyNumber);
  if (!words) return fail(std::move(words.error()));
  if (auto checked = form.check(); !checked) return fail(std::move(checked.error()));
  RunnerLink runner;
  const bool has_no_queue = words->empty() && !exists(runner.paths().store());
  const bool is_overview = words->empty() && !selection.is_given();
  const auto group = selection.group(*words);
  if (!group) return fail(group.error());
  auto jobs = has_no_queue  ? JobRanges{JobRange()}
              : is_overview ? selection.find_all()
                            : selection.find(arguments, *words);
  if (!jobs) return fail(std::move(jobs.error()));

  const auto seen = has_no_queue ? SlurmSeen() : catch_up_with_slurm(runner);
  if (!seen) return fail(seen.error());
  const auto count = has_no_queue
                         ? JobCount()
                         : runner.ask<JobCount>(CountJobs{*jobs, false, !form.is_json && !form.is_csv, true});
  if (!count) return fail(count.error());
  if (!count->problem.empty()) say(count->problem);
  if (!count->warning.empty()) say(count->warning);
  if (seen->is_unanswered && seen->problem != count->problem) say(seen->problem);
  if (count->tally.of(kAnyState) == 0) {
    const std::string none = jobs->empty() ? formatted("No job{} matches.\n", in_group(*group))
                                           : "No jobs. `berth submit -- COMMAND...` queues one.\n";
    return print(form.is_json ? "[]\n" : form.is_csv ? csv_header_of_jobs({}) : none).map([] { return 0; });
  }

  JobReader reader(runner, *count);
  const ListJobs wanted{.jobs = std::move(*jobs), .states = selection.states(), .is_overview = is_overview};
  const std::int64_t now_ms = wall_clock_ms(monotonic_now());
  std::string notes;
  for (const MixedCode& mixed : count->mixed_code) {
    if (form.is_json || form.is_csv) say("warning: " + mixed.describe());
    notes += formatted("warning: {}\n", mixed.describe());
  }
  if (form.is_json) return print_json(reader, wanted, now_ms).map([] { return 0; });
  if (form.is_csv) return print_csv(reader, wanted, now_ms).map([] { return 0; });
  if (!words->empty() && wanted.jobs.size() == 1 && wanted.jobs[0].count() == 1 && !selection.names_states())
    return print_one(runner, reader, wanted, now_ms).map([] { return 0; });
  return print_table(reader, wanted, count->tally, now_ms, *group)
      .and_then([&] {
        const bool has_several = count->tally.of(any_of(JobState::failed) & wanted.states) > 1;
        return print((has_several ? error_groups_in_words(count->errors) : "") + notes);
      })
      .map([] { return 0; });
}

}  // namespace berth
