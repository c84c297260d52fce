#include "programs/berth/pacing.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/text.hpp"
#include "job/threads.hpp"
#include "os/cpus.hpp"
#include "ui/broker_line.hpp"
#include "ui/console.hpp"

namespace berth {
namespace {

// How many of its jobs the GPUs' memory could hold at once. It is empty if the devices are unknown.
std::optional<std::uint64_t> most_that_fit(const JobSpec& spec, bool knows_size) {
  constexpr std::uint64_t kJobsOfUnknownSizePerCard = 8;
  if (!spec.needs_lease()) return std::nullopt;
  const auto reply = ask_broker<StatusReply>(GetStatus{0});
  if (!reply) return std::nullopt;
  const Acquire& request = spec.request;
  const Size size = request.terms.size;
  std::vector<std::uint64_t> places;
  places.reserve(reply->status.devices.size());
  for (const DeviceStatus& device : reply->status.devices) {
    const Bytes whole = size.unit == Size::Unit::bytes ? device.capacity_bytes.value_or(0) : kWholeShare;
    const std::uint64_t of_its_size =
        request.terms.exclusive ? 1 : whole / std::max<std::uint64_t>(size.amount, 1);
    places.push_back(knows_size ? of_its_size : kJobsOfUnknownSizePerCard);
  }
  std::ranges::sort(places, std::greater{});
  if (!request.devices.empty()) places.resize(std::min(places.size(), request.devices.size()));
  std::uint64_t all = 0;
  for (const std::uint64_t on_one : places) all += on_one;
  return all / request.gpus;
}

// Zero if the job keeps its own number of threads.
std::uint32_t threads_for(const JobSpec& spec, const Environment& environment, std::uint64_t at_once,
                          bool knows_size) {
  const Pace& pace = spec.request.terms.pace;
  if (at_once < 2 || pace.cpus != 0 || chooses_own_threads(environment, spec.command.arguments)) return 0;
  at_once = std::min(at_once, most_that_fit(spec, knows_size).value_or(at_once));
  return at_once < 2 ? 0 : static_cast<std::uint32_t>(std::max<std::uint64_t>(pace.usable_cpus / at_once, 1));
}

}  // namespace

Result<> pace_as(JobKind kind, JobSpec& spec) {
  Pace& pace = spec.request.terms.pace;
  pace.is_paced = !spec.packs && !spec.request.terms.service;
  pace.kind = kind;
  pace.usable_cpus = std::min(usable_cpus(), kMaxCpus);
  if (pace.cpus <= pace.usable_cpus) return {};
  return fail(ErrorCode::never_fits,
              "--cpus {} is more than the {} that this command may use, by its affinity and its cgroup; ask "
              "for fewer",
              pace.cpus, pace.usable_cpus);
}

void share_out_cores(Submission& sweep) {
  Environment environment;
  environment.entries() = sweep.environment;
  const Pace& pace = sweep.request.terms.pace;
  const std::uint64_t at_once =
      sweep.at_once == 0 ? sweep.job_count() : std::min<std::uint64_t>(sweep.job_count(), sweep.at_once);
  sweep.threads =
      threads_for(sweep, environment, at_once, !sweep.auto_size && sweep.grid.size_pattern.empty());
  if (sweep.threads == 0) return;
  say(formatted(
      "each job gets OMP_NUM_THREADS={}, as several will share {} core{}; --cpus N chooses another number",
      sweep.threads, pace.usable_cpus, pace.usable_cpus == 1 ? "" : "s"));
}

void share_cores_with_other_calls(JobSpec& call) {
  constexpr const char* kCallsVariable = "BERTH_CALLS_AT_ONCE";
  const auto at_once = to_integer<std::uint64_t>(setting(kCallsVariable).value_or(""));
  unsetenv(kCallsVariable);
  call.threads = threads_for(call, Environment::inherited(), at_once.value_or(1), !call.auto_size);
}

}  // namespace berth
