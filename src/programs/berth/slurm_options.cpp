#include "programs/berth/slurm_options.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "job/snapshot.hpp"
#include "os/clock.hpp"
#include "os/paths.hpp"
#include "programs/berth/job_choice.hpp"
#include "slurm/sbatch.hpp"
#include "ui/console.hpp"

namespace berth {
namespace {

constexpr std::int64_t kHighestSlurmIndex = 4'000'000;

// Sorted. A job that is no sweep has index 0.
Result<std::vector<std::uint32_t>> slurm_indices(const Submission& submission) {
  std::vector<std::uint32_t> indices;
  const auto added = for_each_index(submission, [&](std::optional<std::int64_t> index) -> Result<> {
    indices.push_back(static_cast<std::uint32_t>(index.value_or(0)));
    if (!index || (*index >= 0 && *index <= kHighestSlurmIndex)) return {};
    return fail(ErrorCode::invalid, "{} cannot be an index in Slurm; use 0 up to the site's MaxArraySize",
                *index);
  });
  if (!added) return fail(added.error());
  std::ranges::sort(indices);
  return indices;
}

Result<> check_has_no_pairs(const Submission& submission) {
  if (std::ranges::none_of(submission.after, &Dependency::is_paired)) return {};
  return fail(
      ErrorCode::invalid,
      "--after-each cannot go with --slurm: Slurm pairs the tasks of two arrays, and a job that is retried "
      "moves to another array; use --after, or run both steps in one job");
}

// It is in the queue by now, whatever happens here.
Result<int> await_hand_over(RunnerLink& runner, JobRange jobs) {
  const auto seen = runner.ask<SlurmSeen>(AskSlurm{true});
  const auto first = seen.and_then([&](const SlurmSeen&) {
    return runner.ask<JobList>(ListJobs{{jobs}, kAnyState, 1});
  });
  if (!first || first->jobs.empty()) return 0;
  const ListedJob& job = first->jobs[0];
  if (job.state == JobState::failed && job.latest.reason == Cause::dependency)
    say("warning: it will not run: " + job.latest.detail);
  if (!job.slurm_job.empty()) return 0;
  if (job.state == JobState::failed && job.latest.reason == Cause::slurm)
    return fail(ErrorCode::invalid, "{}; `berth retry {}` submits it again", job.latest.detail,
                format_jobs(jobs));
  if (!seen->problem.empty())
    say(formatted("warning: {}; it is queued, and berth sees to it that Slurm gets it once", seen->problem));
  return 0;
}

}  // namespace

SlurmOptions::SlurmOptions(Options& options) {
  options.flag("slurm", "run it on the Slurm cluster, not on this host", enabled_);
  options.option(
      "partition", "NAME", "with --slurm: where (default: Slurm's)", [this](std::string_view text) {
        partition_ = trim(text);
        return partition_.empty() ? fail(ErrorCode::invalid, "the name is empty; see `sinfo`") : Result<>();
      });
  options.option("sbatch", "OPTION", "with --slurm: for sbatch, like --sbatch=--account=lab",
                 [this](std::string_view text) {
                   return slurm::parse_sbatch_option(text).map(
                       [&](std::string option) { sbatch_options_.push_back(std::move(option)); });
                 });
  options.option("node-wait", "DURATION", "with --slurm: requeue after this wait for memory (default: 2m)",
                 node_wait_, parse_duration);
  options.option("card-size", "SIZE", "with --slurm: what a card holds, if the site does not say",
                 [this](std::string_view text) {
                   return parse_bytes(text).and_then([&](Bytes bytes) -> Result<> {
                     card_bytes_ = bytes;
                     if (bytes >= kMiB) return {};
                     return fail(ErrorCode::invalid, "{} is too small for a card; write it like 80G",
                                 quote(text));
                   });
                 });
}

Result<> SlurmOptions::check(const GivenOptions& given) const {
  if (!enabled_) {
    if (partition_.empty() && sbatch_options_.empty() && !node_wait_ && !card_bytes_) return {};
    return fail(ErrorCode::invalid,
                "--partition, --sbatch, --node-wait and --card-size are for Slurm; add --slurm");
  }
  if (const std::string job = own_paths().allocation; !job.empty()) {
    return fail(ErrorCode::invalid,
                "this is inside Slurm job {}, whose queue ends with it and would lose track of the new job; "
                "submit from the login node, or leave out --slurm to use this job's GPUs",
                printable(job));
  }
  for (const auto& [name, value] : given) {
    const JobOption& option = *find_job_option(name);
    const bool asks_for_nothing = name == "priority" && to_integer<int>(value) == 0;
    if (!option.not_in_slurm.empty() && !asks_for_nothing)
      return fail(ErrorCode::invalid, "--{} cannot go with --slurm: {}", name, option.not_in_slurm);
  }
  return {};
}

slurm::Submission SlurmOptions::describe(const Submit& submit) const {
  const Submission& given = submit.submission;
  slurm::Submission described{static_cast<const JobSpec&>(given),
                              {},
                              given.grid,
                              !given.array.empty(),
                              given.at_once,
                              node_wait_.value_or(slurm::kDefaultNodeWait),
                              partition_.empty() ? setting("SBATCH_PARTITION").value_or("") : partition_,
                              sbatch_options_};
  slurm::drop_what_describes_this_host(described);
  // It is relative, since the cluster's time zone may not be this one.
  if (const std::int64_t left_ms = given.not_before_ms - wall_clock_ms(monotonic_now()); left_ms > 0)
    described.sbatch_options.push_back(formatted("--begin=now+{}", (left_ms + 999) / 1000));
  for (const std::string_view line : split(submit.lines, '\n')) {
    const auto index = static_cast<std::uint32_t>(described.commands.size() + 1);
    if (!line.empty())
      described.commands.push_back({index, shell_command(std::string(line), given.command.shell)});
  }
  return described;
}

Result<int> SlurmOptions::submit(Submit submit) {
  const auto prepared = check_has_no_pairs(submit.submission)
                            .and_then([&] { return slurm_indices(submit.submission); })
                            .and_then([&](const std::vector<std::uint32_t>& indices) {
                              slurm::Submission described = describe(submit);
                              return slurm::prepare(described, indices, card_bytes_);
                            });
  if (!prepared && !submit.submission.snapshot.empty()) CodeSnapshot(submit.submission.snapshot).remove();
  if (!prepared) return fail(prepared.error());
  submit.submission.slurm_folder = prepared->folder.path();
  RunnerLink runner;
  const auto jobs = queue_jobs(runner, std::move(submit), prepared->warnings);
  // A runner that gave no answer may have queued it.
  if (!jobs && jobs.error().code != ErrorCode::unavailable) prepared->folder.remove();
  return jobs.and_then(print_job_numbers).and_then([&] { return await_hand_over(runner, *jobs); });
}

Result<SlurmSeen> catch_up_with_slurm(RunnerLink& runner) { return runner.ask<SlurmSeen>(AskSlurm{}); }

Result<> await_slurm(RunnerLink& runner, const Acted& acted) {
  if (!acted.concerns_slurm) return {};
  return runner.ask<SlurmSeen>(AskSlurm{true}).and_then([](const SlurmSeen& seen) -> Result<> {
    if (seen.problem.empty()) return {};
    if (!seen.is_unanswered) return fail(ErrorCode::invalid, "{}; see `berth jobs`", seen.problem);
    return fail(ErrorCode::unavailable, "{}; the order is kept, and Slurm gets it when it answers",
                seen.problem);
  });
}

}  // namespace berth
