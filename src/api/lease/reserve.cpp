// Getting a lease from inside a program, and asking the broker about the others.
#include <sys/eventfd.h>

#include "api/lease/lease_state.hpp"
#include "base/text.hpp"
#include "client/broker_session.hpp"
#include "os/clock.hpp"
#include "protocol/fields.hpp"
#include "protocol/group.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

// So that a caller who asks for reports without pause does not get a core's worth of them.
constexpr Duration kShortestReportPause = 1ms;

Duration as_timeout(Duration timeout) {
  return timeout > kMaxDuration ? kForever : std::max(timeout, Duration::zero());
}

void add(Profile::Phase& total, std::uint64_t count, Duration time) {
  total.count += count;
  total.time += time;
}

// Adds how long the request waited, and what the broker says of its own phases.
void complete_profile(Profile& profile, Time waiting_since, const Result<Admission>& admission) {
  if (waiting_since != kNever) add(profile.wait, 1, monotonic_now() - waiting_since);
  if (!admission || !admission->granted.phases) return;
  const BrokerPhases& phases = *admission->granted.phases;
  add(profile.device_read, phases.device_read.count, Duration(phases.device_read.time_ns));
  add(profile.decide, phases.decide.count, Duration(phases.decide.time_ns));
  add(profile.store, phases.store.count, Duration(phases.store.time_ns));
}

}  // namespace

std::chrono::nanoseconds Backoff::after(std::uint32_t attempt) const noexcept {
  Duration pause = std::min(first, longest);
  for (std::uint32_t done = 1; done < attempt && pause > 0ns && pause < longest; ++done)
    pause = pause > longest / 2 ? longest : 2 * pause;
  return pause;
}

std::chrono::nanoseconds wait_bound(const WaitOptions& options) noexcept {
  return longest_wait(as_timeout(options.timeout));
}

Result<Size> size_of(const Amount& amount) { return amount.text() ? parse_size(*amount.text()) : Size(); }

Result<Admission> wait_as_library(const Paths& paths, Acquire request, const WaitOptions& options,
                                  const std::stop_token& also_stop) {
  const Fd interrupt(eventfd(0, EFD_CLOEXEC));
  if (!interrupt) return system_failure("make an eventfd");
  const auto raise = [&] { eventfd_write(interrupt.get(), 1); };
  const std::stop_callback on_stop(options.stop, raise);
  const std::stop_callback on_also_stop(also_stop, raise);
  Time waiting_since = kNever;
  request.token = new_token(paths.socket);
  request.timeout = as_timeout(options.timeout);
  request.profile = options.profile != nullptr;
  request.extras.reattaches = true;

  WaitObserver observer{.interrupt = interrupt.get()};
  if (request.profile) observer.on_connected = [&](Duration took) { add(options.profile->connect, 1, took); };
  observer.on_waiting = [&, attempt = 0U](const Waiting& waiting) mutable {
    if (options.profile != nullptr) waiting_since = std::min(waiting_since, monotonic_now());
    if (!options.on_progress) return kForever;
    options.on_progress({++attempt, monotonic_now() - waiting.arrived, waiting.remaining,
                         waiting.wanted_bytes, waiting.available_bytes, waiting.reserved_bytes,
                         std::string(to_string(waiting.reason)), waiting.detail});
    return std::clamp(options.reports.after(attempt), kShortestReportPause, kMaxDuration);
  };
  auto admission = wait_for_lease(paths, std::move(request), observer);
  if (options.profile != nullptr) complete_profile(*options.profile, waiting_since, admission);
  return admission;
}

Result<Lease> reserve(const LeaseRequest& request, const WaitOptions& options) {
  const auto size = size_of(request.vram);
  if (!size) return fail(size.error());
  Acquire asked{.name = printable(request.name.empty() ? program_invocation_short_name : request.name,
                                  kMaxNameCharacters),
                .terms = {.size = *size,
                          .exclusive = request.exclusive || !request.vram.text(),
                          .service = request.service},
                .gpus = request.gpus,
                .priority = request.priority,
                .devices = request.devices,
                .require = request.require,
                .ignore_gate = request.ignore_gate};
  const Result<Bytes> ram = request.ram.text() ? parse_bytes(*request.ram.text()) : Bytes{0};
  if (!ram) return fail(ErrorCode::invalid, "ram: {}", ram.error().message);
  asked.ram_bytes = *ram;
  if (request.time_limit && *request.time_limit < 1ms)
    return fail(ErrorCode::invalid, "the time limit is under a millisecond; give a longer one, or none");
  if (request.time_limit && *request.time_limit <= kMaxDuration) asked.extras.due_after = request.time_limit;
  auto group = group_or_inherited(request.group);
  if (!group) return fail(std::move(group.error()));
  asked.extras.group = std::move(*group);
  add_inherited_limits(asked);
  Paths paths = client_paths();
  auto admission = wait_as_library(paths, std::move(asked), options, {});
  if (!admission) return fail(std::move(admission.error()));
  return Lease(std::make_shared<Lease::State>(std::move(paths), std::move(*admission)));
}

Result<Lease> try_reserve(const LeaseRequest& request) { return reserve(request, {.timeout = 0s}); }

Result<std::string> status_json() {
  return fetch_status().map([](const Status& status) { return to_json(status); });
}

Result<std::vector<ReclaimedLease>> reclaimed_leases() {
  return fetch_status().map([](const Status& status) {
    std::vector<ReclaimedLease> leases;
    leases.reserve(status.reclaimed.size());
    for (const Reclaimed& lease : status.reclaimed) {
      leases.push_back({format_lease_id(lease.id), lease.name, lease.uid, lease.bytes,
                        std::string(to_string(lease.reason)),
                        std::chrono::system_clock::time_point(std::chrono::milliseconds(lease.time_ms))});
    }
    return leases;
  });
}

}  // namespace berth
