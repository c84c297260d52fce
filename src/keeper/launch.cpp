#include "keeper/launch.hpp"

#include <sys/stat.h>

#include <algorithm>

#include "job/command_reading.hpp"
#include "keeper/guard_proof.hpp"
#include "keeper/port.hpp"
#include "os/stream.hpp"

namespace berth {
namespace {

// Such a job multiplies the total that it sees by a fraction of the real GPU, so a smaller total would count
// twice.
bool takes_fraction_of_gpu(const std::vector<std::string>& arguments) {
  constexpr size_t kMaxScriptBytes = 1U << 20U;
  const auto names_fraction = [](const std::string& text) {
    // A compiled program is no script. berth's own have these names in them, because they set them.
    return !text.starts_with("\177ELF") && (text.find("BERTH_VRAM_FRACTION") != std::string::npos ||
                                            text.find("XLA_PYTHON_CLIENT_MEM_FRACTION") != std::string::npos);
  };
  return std::ranges::any_of(arguments, names_fraction) ||
         names_fraction(read_head(script_of(arguments), kMaxScriptBytes));
}

std::optional<Result<CapFolder>> make_cap(const Environment& environment, const JobSpec& spec,
                                          const Granted& granted, const AttemptFacts& facts,
                                          BrokerLink& link) {
  const LeaseRecord& lease = granted.lease;
  if (lease.extras.cap == CapWish::on && lease.can_be_capped()) {
    const CapMode mode =
        takes_fraction_of_gpu(spec.command.arguments) ? CapMode::strict_with_real_total : CapMode::strict;
    return CapLibraries::find(environment, true).and_then([&](const CapLibraries& libraries) {
      return CapFolder::make(lease, environment, libraries, mode);
    });
  }
  if (!lease.extras.needs_guard) return std::nullopt;
  const auto libraries = CapLibraries::find(environment, false);
  const auto environment_under = [&](std::optional<JobsCap> cap) {
    AttemptFacts trial = facts;
    trial.cap = std::move(cap);
    return plan_launch(spec, granted, environment, trial).environment;
  };
  if (!libraries ||
      !is_guard_proved({lease, *libraries, spec.command.program, environment, environment_under}, link))
    return std::nullopt;
  auto folder = CapFolder::make(lease, environment, *libraries, CapMode::guard);
  return folder ? std::optional(std::move(folder)) : std::nullopt;
}

}  // namespace

Launch launch(Spawn& job, const JobSpec& spec, const Granted& granted, AttemptFacts facts, BrokerLink& link,
              const Tell& tell, const std::function<int()>& is_interrupted) {
  const auto not_started = [&](int error) {
    return Outcome{.start_error = error, .why = cannot_run(spec.command.arguments[0], error).message};
  };
  const bool needs_port = spec.command.wants_port && !facts.port;
  auto port = needs_port ? claim_free_port() : Port{};
  if (!port) return {0, not_started(EADDRINUSE)};
  if (needs_port) facts.port = port->number;
  Launch launched{
      0, {facts.seen}, std::move(port->claim), make_cap(job.environment, spec, granted, facts, link)};
  if (launched.cap_folder && *launched.cap_folder) facts.cap = (*launched.cap_folder)->describe();

  LaunchPlan plan = plan_launch(spec, granted, std::move(job.environment), facts);
  for (std::string& line :
       launched.containers.prepare(read_command(plan.command.arguments), granted.lease.token, plan))
    tell(Remark{std::move(line)});
  plan.limits.apply();
  job.program = plan.command.program;
  job.arguments = std::move(plan.command.arguments);
  job.environment = std::move(plan.environment);
  launched.command = std::move(plan.command);
  if (const int signal = is_interrupted(); signal != 0) {
    launched.outcome.wait_status = signal;
  } else if (const auto pid = spawn(job)) {
    launched.pid = *pid;
    return launched;
  } else {
    launched.outcome = not_started(pid.error());
  }
  if (facts.cap) (*launched.cap_folder)->remove();
  launched.containers.remove();
  return {0, std::move(launched.outcome)};
}

}  // namespace berth
