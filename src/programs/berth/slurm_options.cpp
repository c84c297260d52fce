#include "programs/berth/slurm_options.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "os/clock.hpp"
#include "os/paths.hpp"
#include "programs/berth/request_options.hpp"
#include "slurm/sbatch.hpp"
#include "ui/console.hpp"

namespace berth {
namespace {

constexpr std::int64_t kHighestSlurmIndex = 4'000'000;

// Sorted. A job that is no sweep has index 0.
Result<std::vector<std::uint32_t>> slurm_indices(const Submission& submission) {
  std::vector<std::uint32_t> indices;
  for (const IndexRun& run : submission.array) {
    for (std::uint64_t place = 0; place < run.count; ++place) {
      const std::int64_t index = run.first + static_cast<std::int64_t>(place) * run.step;
      if (index < 0 || index > kHighestSlurmIndex) {
        return fail(ErrorCode::invalid, "{} cannot be an index in Slurm; use 0 up to the site's MaxArraySize",
                    index);
      }
      indices.push_back(static_cast<std::uint32_t>(index));
    }
  }
  if (indices.empty()) indices.push_back(0);
  std::ranges::sort(indices);
  if (const auto twice = std::ranges::adjacent_find(indices); twice != indices.end())
    return fail(ErrorCode::invalid, "--array has {} twice, which Slurm would run once; give it once", *twice);
  return indices;
}

// It is in the queue by now, whatever happens here.
Result<int> await_hand_over(RunnerLink& runner, JobRange jobs) {
  const auto seen = runner.ask<SlurmSeen>(AskSlurm{true});
  const auto first = seen.and_then([&](const SlurmSeen&) {
    return runner.ask<JobList>(ListJobs{{jobs}, kAnyState, 1});
  });
  if (!first || first->jobs.empty()) return 0;
  const Job& job = first->jobs[0];
  if (job.state == JobState::failed && job.reason == Cause::dependency)
    say("warning: it will not run: " + job.detail);
  if (!job.slurm_job.empty()) return 0;
  if (job.state == JobState::failed && job.reason == Cause::slurm)
    return fail(ErrorCode::invalid, "{}; `berth retry {}` submits it again", job.detail, format_jobs(jobs));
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

Result<> SlurmOptions::check(const Acquire& request) const {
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
  if (!request.devices.empty() || !request.require.empty()) {
    return fail(ErrorCode::invalid,
                "Slurm chooses the card, so --device and --require cannot; use --partition, or "
                "--sbatch=--constraint=FEATURE");
  }
  if (request.extras.max_bytes != 0) {
    return fail(
        ErrorCode::invalid,
        "Slurm fixes a job's share of a card when it starts, so --vram-max cannot grow it; use --cap with a "
        "larger --vram, or with --vram auto");
  }
  if (request.terms.preemptible || request.extras.preempt_signal != 0 || request.extras.preempt_grace) {
    return fail(ErrorCode::invalid,
                "in Slurm the site decides which jobs are preempted, with which signal and grace, so "
                "--preemptible and its options cannot; "
                "choose its preemptible --partition, or --sbatch=--qos=NAME, and berth's jobs are queued "
                "again when Slurm preempts them");
  }
  if (request.priority == 0) return {};
  return fail(ErrorCode::invalid, "Slurm decides the order, so --priority cannot; use --sbatch=--nice=N");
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
  const auto prepared =
      slurm_indices(submit.submission).and_then([&](const std::vector<std::uint32_t>& indices) {
        slurm::Submission described = describe(submit);
        return slurm::prepare(described, indices, card_bytes_);
      });
  if (!prepared) return fail(prepared.error());
  submit.submission.slurm_folder = prepared->folder.path();
  submit.token = new_token("");
  RunnerLink runner;
  const auto submitted = runner.ask<Submitted>(std::move(submit));
  // A runner that gave no answer may have queued it.
  if (!submitted && submitted.error().code != ErrorCode::unavailable) prepared->folder.remove();
  if (!submitted) return fail(submitted.error());
  for (const std::string& warning : prepared->warnings) say("warning: " + warning);
  const std::string ids = format_jobs(submitted->jobs);
  if (const auto printed = print(ids + "\n"); !printed)
    return fail(ErrorCode::system, "it is queued as {}, but berth {}", ids, printed.error().message);
  return await_hand_over(runner, submitted->jobs);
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
