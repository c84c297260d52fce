#include "programs/berth/request_options.hpp"

#include "base/text.hpp"
#include "programs/berth/wait_line.hpp"
#include "scheduler/requirement.hpp"
#include "ui/console.hpp"

namespace berth {

Result<std::vector<std::string>> parse_devices(std::string_view text) {
  std::vector<std::string> names;
  for (const std::string_view name : split(text, ',')) {
    if (trim(name).empty())
      return fail(ErrorCode::invalid, "{} has an empty entry; write it like 0,1", quote(text));
    names.emplace_back(trim(name));
  }
  return names;
}

Result<Duration> parse_lifetime(std::string_view text) {
  auto duration = parse_limit(text);
  if (duration && *duration == Duration::zero()) {
    return fail(ErrorCode::invalid, "{} would end it at once; give a longer time, like 2h", quote(text));
  }
  return duration;
}

Result<> RequestOptions::set_size(std::string_view text) {
  is_auto_ = lowercase(trim(text)) == "auto";
  if (is_auto_ && request_.holder != Holder::job)
    return fail(ErrorCode::invalid, "auto needs a command to measure; give a size, like 8G");
  request_.up_to_quota = is_auto_;
  size_ = is_auto_ ? "" : trim(text);
  if (is_submitted_ && !size_pattern().empty()) return {};
  return (is_auto_ ? Size() : parse_size(text)).map([&](Size size) { request_.terms.size = size; });
}

RequestOptions::RequestOptions(Options& options, Acquire& request, Holder holder, bool is_submitted)
    : request_(request), is_submitted_(is_submitted) {
  request_.holder = holder;
  Terms& terms = request_.terms;
  options.option("vram", "SIZE",
                 holder == Holder::job ? "memory on each GPU: 8G, 512M, 50%, auto (default: a whole GPU)"
                                       : "memory on each GPU: 8G, 512M, 50% (default: a whole GPU)",
                 [this](std::string_view text) { return set_size(text); });
  options.option("ram", "SIZE", "host memory, reserved with the same lease", request_.ram_bytes, parse_bytes);
  options.option("gpus", "N",
                 holder == Holder::job ? "how many GPUs, all granted at once; 0 needs none (default: 1)"
                                       : "how many GPUs, all granted at once (default: 1)",
                 whole_number_into(request_.gpus, holder == Holder::job ? 0 : 1, kMaxDevices));
  options.flag("exclusive", "share the GPUs with no other lease", terms.exclusive);
  options.option("device", "LIST", "indices, UUIDs or pool names, in order of preference",
                 [this](std::string_view text) {
                   return parse_devices(text).map([&](const auto& names) {
                     request_.devices.insert(request_.devices.end(), names.begin(), names.end());
                   });
                 });
  options.option("require", "LIST", "vendor=nvidia, model=A100, cc=8.0 (or newer), or a label",
                 [this](std::string_view text) {
                   for (const std::string_view item : split(text, ',')) {
                     if (auto parsed = Requirement::parse(item); !parsed)
                       return Result<>(fail(std::move(parsed.error())));
                     request_.require.emplace_back(item);
                   }
                   return Result<>();
                 });
  options.option("name", "TEXT", "what `berth status` calls it", [this](std::string_view text) {
    request_.name = printable(text, kMaxNameCharacters);
    return Result<>();
  });
  options.option("priority", "N", "higher goes first among your own requests (default: 0)",
                 whole_number_into(request_.priority, -kMaxPriority, kMaxPriority));
  options.option("time-limit", "DURATION", "end it after this long", terms.time_limit, parse_lifetime);
  options.flag("service", "it is not expected to end, so nobody plans on its memory", terms.service);
  options.flag("untracked", "its work runs outside its process tree", terms.untracked);
  options.flag("ignore-gate", "start even while someone is using the desktop", request_.ignore_gate);
  if (!is_submitted) add_wait_options(options);
}

void RequestOptions::add_wait_options(Options& options) {
  options.option("timeout", "DURATION", "give up waiting after this long, or none (default: 1h)",
                 request_.timeout, parse_limit);
  options.flag("no-wait", "exit with 75 if it cannot start now", no_wait_);
  options.flag("quiet", "say nothing while waiting", quiet_);
  options.short_form('q');
}

Result<> RequestOptions::finish() {
  if (no_wait_ && request_.timeout.value_or(Duration::zero()) != Duration::zero()) {
    return fail(ErrorCode::invalid, "--no-wait and --timeout contradict each other; give one of them");
  }
  if (no_wait_) request_.timeout = Duration::zero();
  if (is_auto_ && request_.terms.exclusive)
    return fail(ErrorCode::invalid, "--vram auto and --exclusive contradict each other; give one of them");
  if (is_auto_ && request_.terms.untracked) {
    return fail(ErrorCode::invalid,
                "--vram auto cannot measure untracked work, such as a container's; give a size, like 8G");
  }
  if (request_.gpus == 0) {
    const bool names_memory = !size_.empty() || is_auto_ || request_.terms.exclusive ||
                              !request_.devices.empty() || !request_.require.empty() ||
                              request_.extras.cap == CapWish::on || request_.terms.preemptible ||
                              request_.terms.starts_alone || request_.terms.service;
    if (!names_memory) return {};
    return fail(ErrorCode::invalid,
                "a job with --gpus 0 holds no GPU memory; leave out the options about that, such as --vram "
                "and --device");
  }
  if (size_.empty() && request_.terms.size == Size()) request_.terms.exclusive = true;
  add_inherited_limits(request_);
  command_.limit_to_named_cards(request_);
  return {};
}

Result<> RequestOptions::check_ram_has_a_lease() const {
  if (request_.gpus != 0 || request_.ram_bytes == 0) return {};
  return fail(ErrorCode::invalid,
              "--ram is part of a lease, and a job with --gpus 0 has none; leave --ram out, or reserve host "
              "memory in a [[pool]]");
}

Error RequestOptions::with_hint(Error refusal) const {
  if (refusal.code == ErrorCode::never_fits && to_integer<Bytes>(size_) >= 100)
    refusal.message += formatted(" (a bare number is GiB; for MiB write {}M)", size_);
  return refusal;
}

Result<Admission> RequestOptions::wait(const Paths& paths,
                                       const std::function<Result<>(BrokerLink&)>& on_sent) {
  if (auto finished = finish(); !finished) return fail(std::move(finished.error()));

  WaitLine line(request_);
  WaitObserver observer;
  observer.on_sent = [&](BrokerLink& link) {
    foreign_servers_.on_new_connection();
    return on_sent ? on_sent(link) : Result<>();
  };
  observer.on_message = [&](BrokerLink& link, const BrokerMessage* message) {
    if (const auto* notice = std::get_if<Notice>(message); notice != nullptr && !quiet_)
      line.interject(notice->text);
    return foreign_servers_.on_message(link, message);
  };
  if (!quiet_) {
    observer.on_waiting = [&](const Waiting& waiting) { return line.show(waiting); };
    observer.on_broker_down = [&](std::string_view why) { line.interject(formatted("waiting: {}", why)); };
  }
  auto admission = wait_for_lease(paths, request_, observer);
  line.finish(admission ? &admission->granted.lease : nullptr);
  if (admission && !quiet_) {
    for (const std::string& notice : admission->granted.notices) say(notice);
  }
  if (!admission) return fail(with_hint(std::move(admission.error())));
  return admission;
}

}  // namespace berth
