#include "programs/berth/slurm_options.hpp"

#include <algorithm>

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

std::vector<std::string> options_for_the_node(const Submission& submission) {
  const Command& command = submission.command;
  const Acquire& request = submission.request;
  std::vector<std::string> options;
  const auto add = [&](bool is_wanted, std::string option) {
    if (is_wanted) options.push_back(std::move(option));
  };
  add(command.visible_as == VisibleAs::index, "--visible-as=index");
  add(command.visible_as == VisibleAs::uuid, "--visible-as=uuid");
  add(!command.on_cancel.empty(), "--on-cancel=" + command.on_cancel);
  add(!command.ready.empty(), "--ready=" + command.ready);
  add(!command.on_demand.empty(), "--on-demand=" + command.on_demand);
  add(request.extras.ready_timeout != kForever,
      formatted("--ready-timeout={}ms", request.extras.ready_timeout / std::chrono::milliseconds(1)));
  add(command.wants_port, "--port");
  add(request.terms.starts_alone, "--start-alone");
  add(request.terms.service, "--service");
  add(request.terms.untracked, "--untracked");
  add(request.ignore_gate, "--ignore-gate");
  return options;
}

// It is in the queue by now, whatever happens here.
Result<int> await_hand_over(RunnerLink& runner, JobRange jobs) {
  const auto seen = runner.ask<SlurmSeen>(AskSlurm{true});
  const auto first = seen.and_then([&](const SlurmSeen&) {
    return runner.ask<JobList>(ListJobs{{jobs}, kUnfinished | kFinished, 1});
  });
  if (!first || first->jobs.empty()) return 0;
  const Job& job = first->jobs[0];
  if (job.state == JobState::failed && job.reason == "dependency")
    say("warning: it will not run: " + job.detail);
  if (!job.slurm_job.empty()) return 0;
  if (job.state == JobState::failed && job.reason == "slurm")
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
  if (request.priority == 0) return {};
  return fail(ErrorCode::invalid, "Slurm decides the order, so --priority cannot; use --sbatch=--nice=N");
}

slurm::Submission SlurmOptions::describe(const Submit& submit) const {
  const Submission& given = submit.submission;
  const Acquire& request = given.request;
  Environment environment;
  environment.entries() = given.environment;
  slurm::drop_host_variables(environment);
  // A whole GPU is exclusive by itself, and must not stay so once `auto` has learned a size.
  const bool is_exclusive = request.terms.exclusive && !given.auto_size;
  slurm::Submission described{
      .name = request.name,
      .folder = given.folder,
      .environment = std::move(environment.entries()),
      .umask = given.umask,
      .arguments = given.command.arguments,
      .is_array = !given.array.empty(),
      .most_at_once = given.at_once,
      .need = {request.terms.size, request.gpus, is_exclusive, given.auto_size},
      .peak_key = given.command_key,
      .ram_bytes = request.ram_bytes,
      .time_limit = request.terms.time_limit,
      .retries = given.retries,
      .node_wait = node_wait_.value_or(slurm::kDefaultNodeWait),
      .run_options = options_for_the_node(given),
      .partition = partition_.empty() ? setting("SBATCH_PARTITION").value_or("") : partition_,
      .sbatch_options = sbatch_options_};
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
