#include "job/threads.hpp"

#include <algorithm>
#include <array>

#include "job/command_reading.hpp"

namespace berth {
namespace {

constexpr auto kThreadVariables =
    std::to_array({"OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMEXPR_NUM_THREADS"});

}  // namespace

// Some of the variables overrule others, so berth sets none if the user has set any.
bool chooses_own_threads(const Environment& environment, const std::vector<std::string>& arguments) {
  const CommandReading reading = read_command(arguments);
  return std::ranges::any_of(kThreadVariables, [&](const char* name) {
    // One that equals BERTH_CPUS was set for an enclosing job.
    return reading.sets(name) ||
           (environment.get(name) && environment.get(name) != environment.get("BERTH_CPUS"));
  });
}

Variables thread_variables(const JobSpec& spec, const Environment& environment) {
  const std::uint32_t threads =
      spec.request.terms.pace.cpus != 0 ? spec.request.terms.pace.cpus : spec.threads;
  if (threads == 0) return {};
  Variables variables{{"BERTH_CPUS", std::to_string(threads)}};
  if (chooses_own_threads(environment, spec.command.arguments)) return variables;
  variables.reserve(1 + kThreadVariables.size());
  for (const char* name : kThreadVariables) variables.push_back({name, std::to_string(threads)});
  return variables;
}

}  // namespace berth
