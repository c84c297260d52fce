#include "job/launch_plan.hpp"

#include <unistd.h>

#include <cerrno>

#include "base/text.hpp"
#include "job/code_version.hpp"
#include "job/command_reading.hpp"
#include "job/grid.hpp"
#include "job/snapshot.hpp"
#include "job/threads.hpp"
#include "os/clock.hpp"
#include "os/file.hpp"
#include "protocol/group.hpp"
#include "scheduler/state.hpp"

namespace berth {

namespace {

std::optional<std::string> explain_card_names(const Granted& granted, VisibleAs visible_as,
                                              const std::vector<std::string>& arguments) {
  const auto why = why_uuids(granted, visible_as);
  if (!why) return std::nullopt;
  if (read_command(arguments).cards_in("CUDA_VISIBLE_DEVICES")) {
    return formatted(
        "the command sets CUDA_VISIBLE_DEVICES itself, and an index there could mean another card, because "
        "{}; "
        "set it to {{devices}}, and choose with --device",
        printable(*why, 200));
  }
  return formatted(
      "CUDA_VISIBLE_DEVICES holds UUIDs, because {}, so an index could mean another card; "
      "if the program needs indices, add --visible-as index",
      printable(*why, 200));
}

std::string explain_lack_of_cap(const LeaseRecord& lease) {
  return formatted(
      "{} cannot be capped, since a cap needs CUDA{}; the job is ended instead if it uses more than {}",
      lease.devices.at(0).kind == DeviceKind::pool ? "a pool" : "an AMD GPU",
      lease.extras.max_bytes == 0 ? "" : ", and so the lease cannot grow",
      format_bytes(lease.bytes_on_each()));
}

MpsConfig mps_config_for(MpsConfig config, const LeaseRecord& lease) {
  config.memory_limit_bytes = std::max(lease.bytes_on_each(), lease.extras.max_bytes);
  return config;
}

// Takes back those of the lease's variables that would clash with what the command visibly sets for itself.
void make_way_for_command(Environment& environment, const CommandReading& reading) {
  // JAX raises an error if both of its names are set.
  if (reading.sets("XLA_CLIENT_MEM_FRACTION")) environment.unset("XLA_PYTHON_CLIENT_MEM_FRACTION");
  // HIP counts among the cards that ROCR_VISIBLE_DEVICES leaves, and the command counted among all.
  if (reading.cards_in("HIP_VISIBLE_DEVICES")) environment.unset("ROCR_VISIBLE_DEVICES");
}

Command filled_in(const JobSpec& spec, const AttemptFacts& facts, std::string devices) {
  Command command = spec.command;
  Filling filling = member_filling(command, spec.params, {facts.job, facts.array_index});
  filling.own.push_back({"devices", std::move(devices)});
  if (facts.port) filling.own.push_back({"port", std::to_string(*facts.port)});
  command.arguments = filling.arguments(command.written.empty() ? command.arguments : command.written);
  for (std::string* hook : {&command.ready, &command.on_cancel, &command.on_demand})
    *hook = filling.hook(*hook);
  return command;
}

Outcome look_at_code(const JobSpec& spec, const std::function<void(std::string_view)>& tell) {
  const bool has_changed = spec.script.has_changed();
  if (spec.snapshot.empty()) return {{.script_changed = has_changed, .code = read_code_version(spec)}};
  const auto code = CodeSnapshot(spec.snapshot).code_for(spec);
  if (!code) return {.start_error = ENOENT, .why = code.error().message};
  if (!code->changed_file.empty())
    tell(
        formatted("{} has changed since the snapshot, which does not cover it; a job that opens it gets it "
                  "as it is now",
                  printable(code->changed_file, 200)));
  return {{.script_changed = has_changed, .code = code->version}};
}

}  // namespace

LaunchPlan plan_launch(const JobSpec& spec, const Granted& granted, Environment environment,
                       const AttemptFacts& facts) {
  environment.apply(lease_variables(environment, granted, spec.command.visible_as, facts.cap));
  make_way_for_command(environment, read_command(spec.command.arguments));
  environment.apply({{"BERTH_RESULT", facts.result_path}});
  environment.apply(thread_variables(spec, environment));
  environment.apply(param_variables(spec.params));
  // What the job submits, reserves or cancels then stays within its group.
  if (!spec.request.extras.group.empty()) environment.set(kGroupVariable, spec.request.extras.group);
  if (facts.job != 0) {
    const auto index = facts.array_index ? std::optional(std::to_string(*facts.array_index)) : std::nullopt;
    environment.apply({{"BERTH_JOB", std::to_string(facts.job)},
                       {"BERTH_ATTEMPT", std::to_string(facts.attempt)},
                       {"BERTH_ARRAY_INDEX", index}});
  }
  if (facts.job != 0 || spec.request.terms.preemptible)
    environment.set("BERTH_PREEMPTIONS", std::to_string(granted.lease.extras.preemptions));
  // torchrun kills its ranks 30 seconds after it has been told to end, unless this gives them longer.
  const HolderTraits& extras = granted.lease.extras;
  const bool plans_to_save =
      spec.request.terms.preemptible || extras.preempt_grace || extras.preempt_signal != 0;
  const auto grace = std::chrono::ceil<std::chrono::seconds>(
      std::max(granted.kill_grace, plans_to_save ? granted.preempt_grace : Duration()));
  if (grace > std::chrono::seconds(30) && !environment.get("TORCH_ELASTIC_SHUTDOWN_TIMEOUT"))
    environment.set("TORCH_ELASTIC_SHUTDOWN_TIMEOUT", std::to_string(grace.count()));
  std::vector<std::string> ids;
  ids.reserve(granted.lease.devices.size());
  for (const GrantedDevice& device : granted.lease.devices) ids.push_back(device.id);
  if (spec.mps) {
    for (const auto& [name, value] : mps_environment(mps_config_for(*spec.mps, granted.lease), ids))
      environment.set(name, value);
  }
  // A server's port must not be torch.distributed's too.
  if (facts.port && spec.request.terms.is_server) {
    environment.set(kPortVariables[0], std::to_string(*facts.port));
  } else if (facts.port) {
    for (const char* name : kPortVariables) environment.set(name, std::to_string(*facts.port));
  }
  Command command = filled_in(spec, facts, join(ids, ","));
  if (!spec.snapshot.empty()) CodeSnapshot(spec.snapshot).apply_to(command, environment, spec.folder);
  return {std::move(command), std::move(environment), spec.limits};
}

Granted grant_without_lease(const Acquire& request) {
  return {.lease = {.token = for_no_broker(request.token),
                    .holder = Holder::job,
                    .name = request.name,
                    .terms = request.terms,
                    .started = monotonic_now(),
                    .extras = request.extras},
          .kill_grace = kDefaultKillGrace,
          .preempt_grace = request.extras.preempt_grace.value_or(kDefaultPreemptGrace)};
}

std::vector<std::string> launch_notices(const JobSpec& spec, const Granted& granted, bool is_quiet) {
  std::vector<std::string> notices;
  if (spec.mps) notices.push_back(mps_notice(mps_config_for(*spec.mps, granted.lease)));
  if (const Terms& terms = granted.lease.terms;
      terms.preemptible && spec.request.extras.preempt_grace > terms.preempt_grace)
    notices.push_back(formatted("its --preempt-grace is cut to {}, which is this site's max_preempt_grace",
                                format_duration(terms.preempt_grace)));
  const bool tells_of_cap = spec.request.extras.cap == CapWish::on || !is_quiet;
  if (tells_of_cap && granted.lease.extras.cap == CapWish::on && !granted.lease.can_be_capped())
    notices.push_back(explain_lack_of_cap(granted.lease));
  if (auto advice = is_quiet ? std::nullopt
                             : explain_card_names(granted, spec.command.visible_as, spec.command.arguments))
    notices.push_back(std::move(*advice));
  return notices;
}

Outcome check_before_start(JobSpec& spec, const std::optional<std::string>& search_path,
                           const std::function<void(std::string_view)>& tell) {
  if (!spec.folder.empty() && chdir(spec.folder.c_str()) != 0) {
    const int error = errno;
    return {
        .start_error = error,
        .folder_is_gone = true,
        .why = formatted("its folder {} {}", printable(spec.folder, 200),
                         error == ENOENT ? "no longer exists" : "cannot be entered: " + errno_text(error))};
  }
  auto program = find_program(spec.command.arguments.at(0), search_path);
  if (!program)
    return {.start_error = program.error().exit_status == 127 ? ENOENT : EACCES,
            .why = program.error().message};
  spec.command.program = std::move(*program);
  if (const Result<> served = check_mps_is_served(spec); !served)
    return {.start_error = ECONNREFUSED, .refusal = served.error().code, .why = served.error().message};
  return spec.folder.empty() ? Outcome() : look_at_code(spec, tell);
}

Result<> check_mps_is_served(const JobSpec& spec) {
  const auto& pipe_directory = spec.request.extras.mps_pipe_directory;
  return pipe_directory ? check_mps_daemon(*pipe_directory) : Result<>();
}

}  // namespace berth
