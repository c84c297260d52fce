#include "programs/replay/policy.hpp"

#include "base/text.hpp"
#include "config/config.hpp"
#include "os/file.hpp"

namespace berth::replay {

std::vector<Policy> standard_policies() {
  // With a horizon, a request that waits for an old lease could be passed.
  const SchedulerPolicy in_order{
      .max_overtakes = 0, .protect_horizon = kForever, .placement = Placement::pack};
  SchedulerPolicy greedy = in_order;
  greedy.max_overtakes = kAnyOvertakes;
  return {{"whole", in_order, true},
          {.name = "strict", .scheduler = in_order, .paces = false},
          {.name = "greedy", .scheduler = greedy, .paces = false},
          {"default", {}}};
}

Result<Policy> parse_policy(std::string_view name) {
  for (const Policy& policy : standard_policies()) {
    if (policy.name == lowercase(trim(name))) return policy;
  }
  return fail(ErrorCode::invalid, "{} is not a policy; use whole, strict, greedy or default", quote(name));
}

Result<Policy> load_policy(std::string_view path) {
  const std::string file(path);
  if (!exists(file)) return fail(ErrorCode::invalid, "{} does not exist; name a config.toml", quote(path));
  return load_config(file).map([&](const Config& config) {
    return Policy{printable(path),     config.scheduler, false,
                  config.gpu.max_jobs, config.quotas,    config.max_preemptions};
  });
}

}  // namespace berth::replay
