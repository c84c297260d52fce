// Which broker serves this user, and what that broker has to say.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <thread>

#include "base/text.hpp"
#include "client/broker_session.hpp"
#include "os/clock.hpp"
#include "os/process.hpp"
#include "os/socket.hpp"
#include "os/users.hpp"
#include "programs/doctor/checks.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

std::string which_broker(const Paths& paths) {
  switch (paths.scope) {
    case Paths::Scope::user: return "your own broker";
    case Paths::Scope::home: return "the broker in BERTH_HOME";
    case Paths::Scope::system: return "the system broker";
    default: return "the broker that BERTH_SOCKET names";
  }
}

std::string where_the_log_is(const Paths& paths) {
  if (paths.starts_by_itself()) return "see " + paths.log();
  return paths.scope == Paths::Scope::system ? "see `journalctl -u berthd`" : "see that broker's log";
}

std::string how_to_restart(const Paths& paths, pid_t pid) {
  const std::string step = paths.scope == Paths::Scope::system    ? "run `systemctl restart berthd` as root"
                           : paths.starts_by_itself() && pid != 0 ? formatted("run `kill -9 {}`", pid)
                                                                  : "have it restarted";
  return step + "; jobs run on, and the next broker takes their leases back";
}

void report_down(const Paths& paths, const Chart& chart) {
  chart.problem(
      Topic::broker,
      formatted("{} is not running at {}, so jobs wait for it", which_broker(paths), paths.socket),
      paths.scope == Paths::Scope::system
          ? formatted("as root, run `systemctl start berthd`, and {} if that fails; or, to go back to "
                      "a broker for each user, remove {} and /etc/tmpfiles.d/berth.conf",
                      where_the_log_is(paths), paths.runtime_folder)
          : "start it, or unset BERTH_SOCKET");
}

// As with any command, a broker that starts by itself is started: nothing else shows that it can be.
std::optional<BrokerLink> reach_broker(const Site& site, const Chart& chart) {
  const Paths& paths = site.paths;
  auto running = BrokerLink::try_connect(paths);
  if (running && *running) return std::move(*running);
  if (running && !paths.starts_by_itself()) {
    report_down(paths, chart);
    return std::nullopt;
  }
  if (running && !site.config_is_good) {
    chart.problem(Topic::broker,
                  which_broker(paths) + " is not running, and its config stops it from starting",
                  "mend the config");
    return std::nullopt;
  }
  chart.rely_on(Topic::broker, "a broker that is starting",
                formatted("{}; `fuser {}` names the process that holds its lock", where_the_log_is(paths),
                          paths.lock()));
  auto started = running ? BrokerSession(paths).next_link(kNever) : fail(running.error());
  if (started) return std::move(*started);
  chart.add(finding_from(Topic::broker, Level::problem,
                         formatted("{} cannot be used: {}", which_broker(paths), started.error().message),
                         "check that the folder can be written, or set BERTH_HOME to one that can"));
  return std::nullopt;
}

bool proc_hides_other_users(pid_t broker, const KernelRoots& roots) {
  // Its own mounts can be read only if it is not itself hidden.
  const std::string mounts = read_file(formatted("{}/{}/mounts", roots.procfs, broker), 1U << 20U)
                                 .value_or(read_file(roots.procfs + "/mounts", 1U << 20U).value_or(""));
  bool hides = false;
  for (const std::string_view line : split(mounts, '\n')) {
    if (line.find(" /proc proc ") != std::string_view::npos)
      hides = line.find("hidepid=") != std::string_view::npos && line.find("gid=") == std::string_view::npos;
  }
  return hides;
}

void check_identity(const Site& site, const BrokerStatus& broker, pid_t pid_here, const Chart& chart) {
  const std::string restart = how_to_restart(site.paths, pid_here);
  if (broker.version != kVersion) {
    chart.warning(
        Topic::broker,
        formatted("the broker is of version {}, and this berth of {}", broker.version, BERTH_VERSION),
        restart);
  } else if (std::error_code ignored;
             std::filesystem::read_symlink(formatted("/proc/{}/exe", pid_here), ignored)
                 .native()
                 .ends_with(" (deleted)")) {
    chart.warning(Topic::broker, "the broker's program has been replaced or removed since it started",
                  restart);
  }
  if (pid_here == 0) {
    chart.warning(Topic::broker,
                  "the broker is outside this container, and cannot measure the jobs that start in it",
                  "start the container with --pid=host, or put `berth run` around `docker run` instead");
  } else if (pid_here != broker.pid) {
    chart.problem(Topic::broker, "the broker is in a pid namespace of its own, and cannot see your jobs",
                  "run it on the host, or its container with --pid=host");
  }
  if (broker.uid != 0 && broker.uid != geteuid() &&
      proc_hides_other_users(pid_here, site.config.devices.roots)) {
    chart.problem(Topic::broker, "/proc is mounted with hidepid, so the broker cannot see your jobs",
                  "add gid=GROUP to that mount's options, and put the broker's user in the group");
  }
}

// Devices that were taken out of service for one reason are named together, with one command for them all.
void check_devices_out_of_service(const Status& status, const Chart& chart) {
  std::map<std::pair<DeviceState, std::string>, std::vector<const DeviceStatus*>> by_reason;
  for (const DeviceStatus& device : status.devices) {
    if (device.state == DeviceState::drained) by_reason[{device.state, ""}].push_back(&device);
    if (device.state == DeviceState::fenced)
      by_reason[{device.state, device.problem.value_or("a fault")}].push_back(&device);
  }
  for (const auto& [reason, devices] : by_reason) {
    std::vector<std::string> titles;
    std::vector<std::string> words;
    for (const DeviceStatus* device : devices) {
      titles.push_back(label_of(*device));
      words.push_back(short_label(*device));
    }
    const bool is_one = devices.size() == 1;
    const std::string subject = join(titles, ", ") + (is_one ? " is" : " are");
    const std::string resume = formatted("`berth device resume {}`", join(words, " "));
    if (reason.first == DeviceState::fenced) {
      chart.problem(Topic::devices, formatted("{} fenced: {}", subject, reason.second),
                    formatted("reset {} or reboot, then run {}", is_one ? "it" : "them", resume));
    } else {
      chart.warning(Topic::devices,
                    formatted("{} drained, and {} no new jobs", subject, is_one ? "takes" : "take"),
                    "run " + resume);
    }
  }
}

void check_device_state(const DeviceStatus& device, const Chart& chart) {
  const std::string title = label_of(device);
  if (device.state == DeviceState::unreachable) {
    Finding finding = unreadable_device(title, device.problem.value_or("the driver does not answer"));
    finding.message.insert(0, "to the broker, ");
    chart.add(finding);
  } else if (device.state == DeviceState::open && device.capacity_bytes == Bytes{0}) {
    chart.problem(Topic::devices, title + " has no capacity left for jobs", "lower headroom in the config");
  }
}

void check_notices(const Site& site, const Status& status, const Chart& chart) {
  // The other checks say these, and more exactly.
  constexpr auto kSaidElsewhere =
      std::to_array<std::string_view>({"no GPU found", "use_gpus is off", "new requests are refused"});
  for (const std::string& notice : status.notices) {
    if (std::ranges::any_of(kSaidElsewhere,
                            [&](std::string_view start) { return notice.starts_with(start); }))
      continue;
    const bool is_problem = status.devices.empty() || notice.starts_with("this broker cannot use the board");
    chart.add(finding_from(Topic::broker, is_problem ? Level::problem : Level::warning,
                           "to the broker, " + notice, where_the_log_is(site.paths)));
  }
}

// A broker that has only just started has yet to hear from the driver and the probe.
Result<Status> settled_status(BrokerLink& link, const Chart& chart) {
  constexpr Duration kFirstSampleTime = 3s;
  for (const Time deadline = monotonic_now() + kFirstSampleTime;; std::this_thread::sleep_for(50ms)) {
    auto reply = link.ask<StatusReply>(GetStatus{.max_waiting = 0});
    if (!reply) return fail(std::move(reply.error()));
    const Status& status = reply->status;
    if (std::ranges::count(status.notices, "the GPU driver has not answered yet") > 0) {
      chart.rely_on(Topic::broker, "to the broker, the GPU driver",
                    "jobs wait until it does; see whether nvidia-smi hangs too");
    } else if (!status.gate.enabled || status.gate.last_check_ms || status.gate.note ||
               monotonic_now() >= deadline) {
      return std::move(reply->status);
    }
  }
}

}  // namespace

void check_broker(const Site& site, const Chart& chart) {
  auto link = reach_broker(site, chart);
  if (!link) return check_gate_without_broker(site, chart);
  const Credentials peer = peer_of(link->descriptor()).value_or(Credentials{});
  const std::string name =
      formatted("{} (pid {}, run by {})", which_broker(site.paths), peer.pid, user_in_words(peer.uid));
  const std::string restart = how_to_restart(site.paths, peer.pid);
  if (read_process(peer.pid).value_or(Process{}).stopped) {
    return chart.problem(Topic::broker, name + " has been stopped by a signal",
                         formatted("run `kill -CONT {}`", peer.pid));
  }
  const auto report_failure = [&](const Error& error) {
    const std::string cause = finding_from(Topic::broker, Level::problem, error.message, "").message;
    chart.problem(Topic::broker, formatted("{} cannot be used: {}", name, cause), restart);
  };
  chart.rely_on(Topic::broker, name, restart);
  const auto pong = link->ask<Pong>(Ping{});
  if (!pong) return report_failure(pong.error());
  chart.ok(Topic::broker,
           formatted("{}, version {}, listens at {}", name, pong->broker.version, site.paths.socket));
  if (pong->error) chart.add(finding_from(Topic::config, Level::problem, pong->error->message, "mend it"));
  check_identity(site, pong->broker, peer.pid, chart);

  const auto status = settled_status(*link, chart);
  if (!status) return report_failure(status.error());
  chart.ok(Topic::broker, formatted("devices: {}, leases: {}, waiting: {}", status->devices.size(),
                                    status->leases.size(), status->waiting_count));
  check_devices_out_of_service(*status, chart);
  for (const DeviceStatus& device : status->devices) check_device_state(device, chart);
  check_notices(site, *status, chart);
  check_is_on_board(site, pong->broker.pid, chart);
  check_gate(site, status->gate, chart);
}

}  // namespace berth
