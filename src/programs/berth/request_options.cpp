#include "programs/berth/request_options.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "programs/berth/wait_line.hpp"
#include "protocol/group.hpp"
#include "ui/console.hpp"

namespace berth {

void add_job_option(Options& options, const JobOption& row, JobSpec& spec, GivenOptions& given) {
  options.option(row.name, row.placeholder, row.help, [&](std::string_view value) {
    given.push_back({row.name, std::string(value)});
    return row.set(spec, value);
  });
  if (!row.choices.empty()) options.choices(split(row.choices, ' '));
}

Result<> RequestOptions::set_size(std::string_view text) {
  spec_.auto_size = lowercase(trim(text)) == "auto";
  if (spec_.auto_size && request_.holder != Holder::job)
    return fail(ErrorCode::invalid, "auto needs a command to measure; give a size, like 8G");
  request_.up_to_quota = spec_.auto_size;
  size_ = spec_.auto_size ? "" : trim(text);
  if (is_submitted_ && !size_pattern().empty()) return {};
  return (spec_.auto_size ? Size() : parse_size(text)).map([&](Size size) { request_.terms.size = size; });
}

RequestOptions::RequestOptions(Options& options, JobSpec& spec, Holder holder, bool is_submitted)
    : spec_(spec), is_submitted_(is_submitted) {
  request_.holder = holder;
  options.option("vram", "SIZE",
                 holder == Holder::job ? "memory on each GPU: 8G, 512M, 50%, auto (default: a whole GPU)"
                                       : "memory on each GPU: 8G, 512M, 50% (default: a whole GPU)",
                 [this](std::string_view text) { return set_size(text); });
  options.option("gpus", "N",
                 holder == Holder::job ? "how many GPUs, all granted at once; 0 needs none (default: 1)"
                                       : "how many GPUs, all granted at once (default: 1)",
                 whole_number_into(request_.gpus, holder == Holder::job ? 0 : 1, kMaxDevices));
  for (const JobOption& row : job_options()) {
    if (row.scope == JobOption::Scope::lease) add_job_option(options, row, spec_, given_);
  }
  if (!is_submitted) add_wait_options(options);
}

void RequestOptions::add_wait_options(Options& options) {
  options.option("timeout", "DURATION", "give up waiting after this long, or none (default: 1h)",
                 request_.timeout, parse_limit);
  options.flag("no-wait", "exit with 75 if it cannot start now", no_wait_);
  options.flag("quiet", "say nothing while waiting", quiet_);
  options.short_form('q');
}

void RequestOptions::add_command_options(Options& options) {
  spec_.command.shell = find_shell();
  spec_.command.has_all_placeholders = true;
  if (is_submitted_) spec_.if_output_exists = IfFileExists::refuse;
  for (const JobOption& row : job_options()) {
    if (row.scope == JobOption::Scope::command || (row.scope == JobOption::Scope::submitted && is_submitted_))
      add_job_option(options, row, spec_, given_);
  }
  options.stop_at_command();
}

bool RequestOptions::has(std::string_view option) const {
  return std::ranges::count(given_, option, &GivenOption::name) > 0;
}

Result<> RequestOptions::complete_cap() {
  HolderTraits& extras = request_.extras;
  const Size size = request_.terms.size;
  if (has("no-cap") && (has("cap") || extras.max_bytes != 0)) {
    return fail(ErrorCode::invalid, "--no-cap and {} contradict each other; give one of them",
                has("cap") ? "--cap" : "--vram-max, which needs a cap,");
  }
  if (extras.max_bytes != 0 && size == Size() && !spec_.auto_size)
    return fail(ErrorCode::invalid,
                "--vram-max lets a lease grow, but this one is a whole GPU; add the size to start at, like "
                "--vram 4G");
  if (extras.max_bytes != 0 && size.unit == Size::Unit::bytes && size.amount > extras.max_bytes) {
    return fail(ErrorCode::invalid,
                "--vram-max {} is less than --vram {}; give the most that the lease may grow to",
                format_bytes(extras.max_bytes), format_bytes(size.amount));
  }
  if (extras.max_bytes != 0) extras.cap = CapWish::on;
  return {};
}

Result<> RequestOptions::complete_mps() {
  if (!spec_.mps) return {};
  if (!has("experimental-mps"))
    return fail(ErrorCode::invalid,
                "--gpu-share and --checkpoint-every work only under MPS; add --experimental-mps");
  // The bytes of a share are not known until it is granted, so any valid size will do for this check.
  const Size size = request_.terms.size;
  spec_.mps->memory_limit_bytes = size.unit == Size::Unit::bytes ? size.amount : kGiB;
  const auto warnings = check_mps_config(*spec_.mps);
  if (!warnings) return fail(warnings.error());
  for (const std::string& warning : *warnings) say("warning: " + warning);
  request_.extras.mps_pipe_directory = mps_pipe_directory();
  request_.require.emplace_back("vendor=nvidia");
  // The daemon may number the devices differently.
  if (spec_.command.visible_as == VisibleAs::automatic) spec_.command.visible_as = VisibleAs::uuid;
  return {};
}

Result<> RequestOptions::complete_command() {
  const Command& command = spec_.command;
  command_ = read_command(command.arguments);
  if (auto waits = command_.check_waits_for_its_work(); !waits) return waits;
  if (has("overwrite") && has("append"))
    return fail(ErrorCode::invalid, "--overwrite and --append contradict each other; give one of them");
  if ((has("overwrite") || has("append")) && spec_.output.empty())
    return fail(ErrorCode::invalid,
                "--overwrite and --append are for a log that you name; add --output FILE");
  if (!command.on_demand.empty() && !request_.terms.service) {
    return fail(ErrorCode::invalid, "--on-demand is for a server that outlives its waiters; add --service");
  }
  if (command_.handover.kind == Handover::Kind::attached) request_.terms.untracked = true;
  request_.extras.runs_docker = command_.runs_docker();
  if (!command.ready.empty() || request_.extras.ready_timeout != kForever) request_.terms.starts_alone = true;
  request_.extras.has_ready_command = !command.ready.empty();
  request_.extras.has_on_demand_command = !command.on_demand.empty();
  if (serve_ != nullptr) {
    if (request_.gpus == 0)
      return fail(ErrorCode::invalid, "--gpus: a server needs a device; give 1 or more");
    // `berth serve` says when it is ready, and gives it its port.
    request_.terms.is_server = request_.extras.has_ready_command = spec_.command.wants_port = true;
  }
  return complete_cap().and_then([&] { return complete_mps(); });
}

Result<> RequestOptions::finish() {
  if (no_wait_ && request_.timeout.value_or(Duration::zero()) != Duration::zero()) {
    return fail(ErrorCode::invalid, "--no-wait and --timeout contradict each other; give one of them");
  }
  if (no_wait_) request_.timeout = Duration::zero();
  auto group = group_or_inherited(request_.extras.group);
  if (!group) return fail(std::move(group.error()));
  request_.extras.group = std::move(*group);
  if (spec_.auto_size && request_.terms.exclusive)
    return fail(ErrorCode::invalid, "--vram auto and --exclusive contradict each other; give one of them");
  if (spec_.auto_size && request_.terms.untracked) {
    return fail(ErrorCode::invalid,
                "--vram auto cannot measure untracked work, such as a container's; give a size, like 8G");
  }
  if (request_.gpus == 0) {
    const bool names_memory = !size_.empty() || spec_.auto_size || request_.terms.exclusive ||
                              !request_.devices.empty() || !request_.require.empty() ||
                              request_.extras.cap == CapWish::on || request_.terms.preemptible ||
                              request_.terms.starts_alone || request_.terms.service;
    if (!names_memory) return {};
    return fail(ErrorCode::invalid,
                "a job with --gpus 0 holds no GPU memory; leave out the options about that, such as --vram "
                "and --device");
  }
  request_.extras.wants_no_company = has("exclusive");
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
    observer.on_waiting = [&](const Waiting& waiting) {
      if (serve_ == nullptr) return line.show(waiting);
      // A request that runs out of time is given the reason, so that is kept fresh.
      serve_->tell(waiting);
      return std::min<Duration>(line.show(waiting), std::chrono::milliseconds(250));
    };
    observer.on_broker_down = [&](std::string_view why) { line.interject(formatted("waiting: {}", why)); };
  }
  auto admission = wait_for_lease(paths, request_, observer);
  line.finish(admission ? &admission->granted.lease : nullptr);
  if (serve_ != nullptr)
    serve_->tell(admission ? BrokerMessage(admission->granted) : Refused{0, admission.error()});
  if (admission && !quiet_) {
    for (const std::string& notice : admission->granted.notices) say(notice);
  }
  if (!admission) return fail(with_hint(std::move(admission.error())));
  return admission;
}

}  // namespace berth
