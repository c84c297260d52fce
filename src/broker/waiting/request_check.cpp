#include "broker/waiting/request_check.hpp"

#include <climits>
#include <csignal>

#include "base/text.hpp"
#include "protocol/group.hpp"

namespace berth {
namespace {

constexpr size_t kMaxRequirements = 32;
constexpr size_t kMaxDeviceText = 128;

Result<> settle_preemption(Acquire& request, const Config& config) {
  HolderTraits& extras = request.extras;
  if (request.terms.preemptible && request.holder != Holder::job) {
    return fail(ErrorCode::invalid,
                "only a job can be preemptible, since berth must be able to end it; use `berth submit "
                "--preemptible`");
  }
  if (extras.preempt_signal < 0 || extras.preempt_signal >= NSIG)
    return fail(ErrorCode::invalid, "{} is not a signal; give one like USR1", extras.preempt_signal);
  request.terms.preempt_grace =
      request.terms.preemptible ? config.preempt_grace(extras.preempt_grace) : Duration();
  request.terms.is_server =
      request.terms.is_server && request.holder == Holder::job && !request.terms.preemptible;
  extras.makes_way_for_desktop =
      (request.terms.preemptible || request.terms.is_server) && !request.ignore_gate;
  extras.has_leftovers = false;
  return {};
}

Result<> settle_cap(Acquire& request, const Config& config, Paths::Scope scope) {
  HolderTraits& extras = request.extras;
  if (request.holder != Holder::job) {
    if (extras.cap != CapWish::on) return {};
    return fail(ErrorCode::invalid,
                "only a job can be capped, since berth must start it; use `berth run --cap`");
  }
  if (config.caps_jobs == true && extras.cap == CapWish::off && scope == Paths::Scope::system) {
    return fail(ErrorCode::denied,
                "this host's config has cap = true, which caps every job; leave --no-cap out, or ask an "
                "administrator");
  }
  if (config.caps_jobs && extras.cap == CapWish::by_config)
    extras.cap = *config.caps_jobs ? CapWish::on : CapWish::off;
  if (extras.cap != CapWish::on) extras.max_bytes = 0;
  return {};
}

}  // namespace

Result<> check_priority(int priority) {
  if (priority >= -kMaxPriority && priority <= kMaxPriority) return {};
  return fail(ErrorCode::invalid, "the priority {0} is out of range; use -{1} to {1}", priority,
              kMaxPriority);
}

Result<> check_request(Acquire& request, const Config& config, Paths::Scope scope) {
  if (request.gpus == 0 || request.gpus > kMaxDevices) {
    return fail(ErrorCode::invalid, "{} is not a number of GPUs; use 1 to {}", request.gpus, kMaxDevices);
  }
  if (auto checked = check_priority(request.priority); !checked) return checked;
  const auto is_long = [](const std::string& name) { return name.size() > kMaxDeviceText; };
  if (request.devices.size() > kMaxDevices || std::ranges::any_of(request.devices, is_long) ||
      request.keep_off.size() > kMaxDevices || std::ranges::any_of(request.keep_off, is_long) ||
      request.avoid.size() > kMaxDevices || std::ranges::any_of(request.avoid, is_long) ||
      request.cuda_visible_devices.value_or("").size() + request.rocr_visible_devices.value_or("").size() >
          kMaxDevices * kMaxDeviceText) {
    return fail(ErrorCode::invalid,
                "the list of devices is too long; name each device once, by index, UUID or pool name");
  }
  if (request.require.size() > kMaxRequirements || std::ranges::any_of(request.require, is_long)) {
    return fail(ErrorCode::invalid, "there are too many requirements, or one is too long; give at most {}",
                kMaxRequirements);
  }
  Terms& terms = request.terms;
  if (request.holder == Holder::job && terms.time_limit == kForever) terms.time_limit = config.max_time_limit;
  if (request.holder == Holder::job && terms.time_limit > config.max_time_limit) {
    return fail(ErrorCode::invalid,
                "the time limit {} is over this site's max_time_limit; ask for {} or less",
                format_duration(terms.time_limit), format_duration(config.max_time_limit));
  }
  if (request.holder != Holder::job && terms.time_limit != kForever) {
    return fail(ErrorCode::invalid,
                "only a job can have a time limit, since nothing else can be ended; use a time to live");
  }
  if (request.holder == Holder::manual && (request.ttl == kForever || request.ttl == Duration::zero())) {
    return fail(ErrorCode::invalid, "the time to live {} would {}; give one like 24h",
                format_duration(request.ttl),
                request.ttl == kForever ? "leak the lease if it is forgotten" : "end the lease at once");
  }
  if (request.holder == Holder::manual) request.ttl = std::min(request.ttl, config.max_time_limit);
  HolderTraits& extras = request.extras;
  if (extras.has_on_demand_command && (!terms.service || request.holder != Holder::job)) {
    return fail(ErrorCode::invalid,
                "an on-demand command is only for a job that is a service; add --service");
  }
  if (extras.has_on_demand_command && terms.exclusive) {
    return fail(
        ErrorCode::invalid,
        "a service that has its GPU to itself can never make way; give it --vram, and not --exclusive");
  }
  if (auto group = extras.group.empty() ? Result<std::string>() : parse_group(extras.group); !group)
    return fail(std::move(group.error()));
  terms.group = key_of_group(extras.group);
  if (extras.mps_pipe_directory.value_or("").size() > PATH_MAX)
    return fail(ErrorCode::invalid, "the MPS pipe directory is too long for a path");
  if (terms.starts_alone && extras.ready_timeout == kForever) extras.ready_timeout = kDefaultReadyTimeout;
  if (terms.starts_alone) extras.ready_timeout = std::min(extras.ready_timeout, config.max_start_alone);
  if (extras.job != 0 && !request.timeout) request.timeout = kForever;
  if (request.holder == Holder::manual) terms.untracked = true;
  request.name = printable(request.name.empty() ? "unnamed" : request.name, kMaxNameCharacters);
  return settle_preemption(request, config).and_then([&] { return settle_cap(request, config, scope); });
}

}  // namespace berth
