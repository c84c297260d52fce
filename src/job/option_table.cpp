#include "job/option_table.hpp"

#include <algorithm>
#include <array>
#include <csignal>
#include <tuple>

#include "base/whole_number.hpp"
#include "protocol/group.hpp"
#include "scheduler/requirement.hpp"

namespace berth {
namespace {

using Text = std::string_view;

// A field is found by the part of a JobSpec that it is a member of.
template <typename Part, typename Field>
Field& field_of(JobSpec& job, Field Part::*field) {
  if constexpr (std::is_same_v<Part, MpsConfig>) {
    if (!job.mps) job.mps.emplace();
    return (*job.mps).*field;
  } else {
    return std::get<Part&>(std::tie(job, job.command, job.request, job.request.terms, job.request.terms.pace,
                                    job.request.extras)).*
           field;
  }
}
template <auto field, auto parse>
Result<> parsed(JobSpec& job, Text text) {
  return parse(text).map([&](auto value) { field_of(job, field) = std::move(value); });
}
template <auto field, auto value = true>
Result<> flag(JobSpec& job, Text /*text*/) {
  field_of(job, field) = value;
  return {};
}
template <auto field>
void cleared(JobSpec& job) {
  JobSpec plain;
  field_of(job, field) = field_of(plain, field);
}

template <int least, int most>
Result<int> parse_between(Text text) {
  return parse_whole_number(text, least, most).map([](std::int64_t number) {
    return static_cast<int>(number);
  });
}
Result<std::string> parse_name(Text text) { return printable(text, kMaxNameCharacters); }

Result<VisibleAs> parse_visible_as(std::string_view text) {
  if (text == "index") return VisibleAs::index;
  if (text == "uuid") return VisibleAs::uuid;
  return fail(ErrorCode::invalid, "{} is not a way to name GPUs; use index or uuid", quote(text));
}

Result<int> parse_preempt_signal(std::string_view text) {
  constexpr auto kSignals = std::to_array<std::pair<std::string_view, int>>({{"term", SIGTERM},
                                                                             {"int", SIGINT},
                                                                             {"hup", SIGHUP},
                                                                             {"quit", SIGQUIT},
                                                                             {"usr1", SIGUSR1},
                                                                             {"usr2", SIGUSR2},
                                                                             {"alrm", SIGALRM},
                                                                             {"urg", SIGURG},
                                                                             {"xcpu", SIGXCPU}});
  const std::string word = lowercase(trim(text));
  for (const auto& [name, number] : kSignals) {
    if (word == name || word == formatted("sig{}", name) || word == std::to_string(number)) return number;
  }
  return fail(ErrorCode::invalid,
              "{} is not a signal that a job can save its work on; use TERM, INT, HUP, QUIT, USR1, USR2, "
              "ALRM, URG or XCPU",
              quote(text));
}

Result<Bytes> parse_ceiling(std::string_view text) {
  return parse_size(text).and_then([&](Size size) -> Result<Bytes> {
    if (size.unit == Size::Unit::bytes && size.amount > 0) return size.amount;
    return fail(ErrorCode::invalid, "{} is not a number of bytes; give a size like 20G", quote(text));
  });
}

Result<std::string> parse_output(Text text) {
  if (!text.empty() && !text.ends_with('/')) return std::string(text);
  return fail(ErrorCode::invalid, "{} names no file; write it like logs/{{job}}.log", quote(text));
}

Result<> add_devices(JobSpec& job, Text text) {
  if (text == "any") return {};
  for (const Text name : split(text, ',')) {
    if (trim(name).empty())
      return fail(ErrorCode::invalid, "{} has an empty entry; write it like 0,1", quote(text));
    job.request.devices.emplace_back(trim(name));
  }
  return {};
}

Result<> add_requirements(JobSpec& job, Text text) {
  for (const Text item : split(text, ',')) {
    if (auto parsed = Requirement::parse(item); !parsed) return fail(std::move(parsed.error()));
    job.request.require.emplace_back(item);
  }
  return {};
}

Result<> use_mps(JobSpec& job, Text /*text*/) {
  if (!job.mps) job.mps.emplace();
  return {};
}

constexpr Text kSlurmChoosesCard =
    "Slurm chooses the card; use --partition, or --sbatch=--constraint=FEATURE";
constexpr Text kSlurmFixesShare =
    "Slurm fixes a job's share of a card when it starts; use --cap with a larger --vram, or with --vram auto";
constexpr Text kSlurmPreempts =
    "the site decides which jobs are preempted, with which signal and grace; choose its preemptible "
    "--partition, "
    "or --sbatch=--qos=NAME, and berth's jobs are queued again when Slurm preempts them";

constexpr auto kLease = JobOption::Scope::lease;
constexpr auto kCommand = JobOption::Scope::command;
constexpr auto kSubmit = JobOption::Scope::submitted;

constexpr auto kJobOptions = std::to_array<JobOption>({
    {kLease, "ram", "SIZE", "host memory, reserved with the same lease",
     parsed<&Acquire::ram_bytes, parse_bytes>, "", cleared<&Acquire::ram_bytes>},
    {kLease, "exclusive", "", "share the GPUs with no other lease", flag<&Terms::exclusive>},
    {kLease, "device", "LIST", "indices, UUIDs or pool names, in order of preference; or any", add_devices,
     kSlurmChoosesCard, cleared<&Acquire::devices>},
    {kLease, "require", "LIST", "vendor=nvidia, model=A100, cc=8.0 (or newer), or a label", add_requirements,
     kSlurmChoosesCard},
    {kLease, "name", "TEXT", "what `berth status` calls it", parsed<&Acquire::name, parse_name>},
    {kLease, "group", "NAME", "take turns with your other groups (default: $BERTH_GROUP)",
     parsed<&HolderTraits::group, parse_group>},
    {kLease, "priority", "N", "higher goes first among your own requests (default: 0)",
     parsed<&Acquire::priority, parse_between<-kMaxPriority, kMaxPriority>>,
     "Slurm decides the order; use --sbatch=--nice=N"},
    {kLease, "time-limit", "DURATION", "end it after this long, or none",
     parsed<&Terms::time_limit, parse_lifetime>, "", cleared<&Terms::time_limit>},
    {kLease, "service", "", "it is not expected to end, so nobody plans on its memory",
     flag<&Terms::service>},
    {kLease, "untracked", "", "its work runs outside its process tree", flag<&Terms::untracked>},
    {kLease, "ignore-gate", "", "start even while someone is using the desktop", flag<&Acquire::ignore_gate>},
    {kCommand, "cpus", "N", "reserve this many cores, and give it as many threads",
     parsed<&Pace::cpus, parse_between<1, kMaxCpus>>, "", cleared<&Pace::cpus>},
    {kCommand, "pack", "", "start once its memory is free, however busy the GPU and the cores are",
     flag<&JobSpec::packs>, "Slurm starts every job for which a node has room", cleared<&JobSpec::packs>},
    {kCommand, "port", "", "give it a free TCP port, as {port}, $BERTH_PORT and $MASTER_PORT",
     flag<&Command::wants_port>},
    {kCommand, "visible-as", "HOW", "name GPUs to the job by index or by uuid",
     parsed<&Command::visible_as, parse_visible_as>, "", nullptr, "index uuid"},
    {kCommand, "on-cancel", "COMMAND", "a shell command to run when the job is cancelled or out of time",
     parsed<&Command::on_cancel, parse_shell_command>},
    {kCommand, "start-alone", "", "hold other starts on its GPUs until its use has settled",
     flag<&Terms::starts_alone>},
    {kCommand, "ready", "COMMAND", "start alone until this shell command passes",
     parsed<&Command::ready, parse_shell_command>},
    {kCommand, "ready-timeout", "DURATION", "start alone for at most this long (default: 10m)",
     parsed<&HolderTraits::ready_timeout, parse_duration>},
    {kCommand, "on-demand", "COMMAND", "for a --service: a shell command that frees its memory for a waiter",
     parsed<&Command::on_demand, parse_shell_command>},
    {kCommand, "cap", "", "refuse its CUDA allocations beyond its lease, even if memory is free",
     flag<&HolderTraits::cap, CapWish::on>},
    {kCommand, "no-cap", "", "run it with no cap and no guard", flag<&HolderTraits::cap, CapWish::off>},
    {kCommand, "vram-max", "SIZE", "cap it, and let its lease grow up to this while memory is free",
     parsed<&HolderTraits::max_bytes, parse_ceiling>, kSlurmFixesShare},
    {kCommand, "preemptible", "", "run on memory that nobody else wants, and be ended to make way",
     flag<&Terms::preemptible>, kSlurmPreempts},
    {kCommand, "preempt-signal", "NAME", "what tells it to make way (default: TERM)",
     parsed<&HolderTraits::preempt_signal, parse_preempt_signal>, kSlurmPreempts, nullptr,
     "TERM INT HUP QUIT USR1 USR2"},
    {kCommand, "preempt-grace", "DURATION", "how long it then has to end (default: 60s)",
     parsed<&HolderTraits::preempt_grace, parse_duration>, kSlurmPreempts},
    {kCommand, "experimental-mps", "", "run as a client of an MPS daemon, capped at its lease", use_mps},
    {kCommand, "gpu-share", "N", "under MPS, the percentage of the GPU's threads (default: 50)",
     parsed<&MpsConfig::share_percent, parse_between<1, 100>>},
    {kCommand, "checkpoint-every", "N", "under MPS, the steps between checkpoints (default: 100)",
     parsed<&MpsConfig::checkpoint_every_steps, parse_between<1, 1'000'000'000>>},
    {kSubmit, "retries", "N", "run a job that fails or is lost again, up to this often",
     parsed<&JobSpec::retries, parse_between<0, 1000>>},
    {kSubmit, "output", "FILE", "write the log there; it can have {job}, {array_index} and parameters",
     parsed<&JobSpec::output, parse_output>},
    {kSubmit, "overwrite", "", "let the job empty an --output file that has content",
     flag<&JobSpec::if_output_exists, IfFileExists::overwrite>},
    {kSubmit, "append", "", "let the job add to an --output file that has content",
     flag<&JobSpec::if_output_exists, IfFileExists::append>},
});

}  // namespace

std::span<const JobOption> job_options() { return kJobOptions; }

const JobOption* find_job_option(std::string_view name) {
  const auto* row = std::ranges::find(kJobOptions, name, &JobOption::name);
  return row == kJobOptions.end() ? nullptr : row;
}

void Amendment::add(const Amendment& later) {
  for (const GivenOption& given : later.options) {
    std::erase_if(options, [&](const GivenOption& earlier) { return earlier.name == given.name; });
    options.push_back(given);
  }
  if (later.environment) environment = later.environment;
  if (!later.snapshot.empty()) snapshot = later.snapshot;
}

void Amendment::apply_to(JobSpec& spec) const {
  for (const auto& [name, value] : options) {
    const JobOption* option = find_job_option(name);
    if (option == nullptr || option->reset == nullptr) continue;
    option->reset(spec);
    // The command that made the amendment has checked the value.
    std::ignore = option->set(spec, value);
  }
  if (environment) spec.environment = *environment;
  if (!snapshot.empty()) spec.snapshot = snapshot;
}

Result<Duration> parse_lifetime(std::string_view text) {
  auto duration = parse_limit(text);
  if (duration && *duration == Duration::zero()) {
    return fail(ErrorCode::invalid, "{} would end it at once; give a longer time, like 2h", quote(text));
  }
  return duration;
}

Result<std::string> parse_shell_command(std::string_view text) {
  if (trim(text).empty())
    return fail(ErrorCode::invalid, "the command is empty; give one for the shell, in quotes");
  return std::string(text);
}

}  // namespace berth
