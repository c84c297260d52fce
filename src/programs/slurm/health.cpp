#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <set>
#include <thread>

#include "base/text.hpp"
#include "client/broker_session.hpp"
#include "config/config.hpp"
#include "os/process.hpp"
#include "programs/slurm/commands.hpp"
#include "programs/slurm/node.hpp"
#include "slurm/offers.hpp"
#include "slurm/tools.hpp"
#include "ui/console.hpp"

namespace berth::slurm {
namespace {

using namespace std::chrono_literals;

// By this a drain is known to be berth's own.
constexpr std::string_view kOwnReason = "berth: ";
// slurmd kills the check after 60 s.
constexpr Duration kHealthToolTimeout = 12s;
// A driver takes a moment to free what a job held.
constexpr Duration kSecondLookAfter = 2s;

using JobIds = std::set<std::string>;

struct NodeState {
  bool is_drained = false;
  /// Empty if it has none.
  std::string reason;
};

Result<NodeState> read_node(const Tools& tools, const std::string& node) {
  const auto text =
      tools.run({"sinfo", "--noheader", "--all", "--Node", "--nodes=" + node, "--format=%T|%E"});
  if (!text) return fail(text.error());
  const std::string_view line = std::string_view(*text).substr(0, text->find('\n'));
  const size_t bar = line.find('|');
  if (bar == std::string_view::npos)
    return fail(ErrorCode::not_found, "no partition has a node {}; name this one with --node", quote(node));
  const std::string_view reason = line.substr(bar + 1);
  return NodeState{line.starts_with("drain"), std::string(reason == "none" ? "" : reason)};
}

Result<JobIds> jobs_on(const Tools& tools, const std::string& node) {
  return tools.run({"squeue", "--noheader", "--all", "--nodelist=" + node, "--format=%A"})
      .map([](const std::string& text) {
        JobIds ids;
        for (const std::string_view line : split(text, '\n')) {
          if (!line.empty()) ids.emplace(line);
        }
        return ids;
      });
}

// Its environment names its job, unless it cleared that; then a parent's does, or its step's title. One that
// cannot be inspected gets the benefit of the doubt.
bool may_belong_to(const JobIds& jobs, pid_t pid) {
  for (bool is_first = true; pid > 1 && !jobs.empty(); is_first = false) {
    const auto process = read_process(pid);
    const auto variables = read_file(formatted("/proc/{}/environ", pid), 4U << 20U);
    if (!process || (!variables && is_first)) return true;
    const std::string entries = '\0' + variables.value_or("");
    const std::string title = read_file(formatted("/proc/{}/cmdline", pid)).value_or("");
    for (const std::string& job : jobs) {
      if (entries.find(formatted("{0}SLURM_JOB_ID={1}{0}", '\0', job)) != std::string::npos ||
          title.starts_with(formatted("slurmstepd: [{}.", job)))
        return true;
    }
    pid = process->parent;
  }
  return false;
}

// Empty unless more than `tolerated` belongs to no lease, no desktop and no job that is running here.
std::optional<std::string> find_leak(const DeviceStatus& device, const JobIds& jobs, Bytes tolerated) {
  Bytes unexplained = device.foreign_bytes.value_or(0);
  Bytes leaked = 0;
  const ForeignHolder* largest = nullptr;
  for (const ForeignHolder& holder : device.foreign) {
    unexplained = less(unexplained, holder.bytes.value_or(0));
    if (holder.graphics || may_belong_to(jobs, holder.pid)) continue;
    leaked += holder.bytes.value_or(0);
    if (largest == nullptr || holder.bytes > largest->bytes) largest = &holder;
  }
  // Memory with no known owner may be any running job's.
  if (jobs.empty()) leaked += unexplained;
  if (leaked <= tolerated) return std::nullopt;
  return formatted("GPU {} has {} that belongs to no job{}", device.index, format_bytes(leaked),
                   largest == nullptr
                       ? ""
                       : formatted(" ({}, pid {})", largest->name.value_or("a process"), largest->pid));
}

// Empty unless Slurm gives out more GPUs than there are. A node with none at all may be a test cluster's,
// whose GRES is made up; so there it counts only if berth has described cards on it, or has drained it.
Result<std::string> find_missing_cards(const Status& status, const Tools& tools, const std::string& node) {
  std::vector<std::string> sinfo = sinfo_for_offers();
  sinfo.push_back("--nodes=" + node);
  const auto text = tools.run(sinfo);
  if (!text) return fail(text.error());
  const std::string partition = text->substr(0, text->find_first_of("*|"));
  std::map<std::string, std::uint32_t> cards_by_type;
  for (const Offer& offer : parse_offers(*text, partition).value_or(std::vector<Offer>()))
    cards_by_type[offer.type] = offer.cards;
  std::int64_t expected = 0;
  for (const auto& [type, cards] : cards_by_type) expected += cards;
  const auto present = std::ranges::count_if(
      status.devices, [](const DeviceStatus& device) { return device.kind != DeviceKind::pool; });
  if (present >= expected) return "";
  if (present == 0 && text->find("|berth_") == std::string::npos &&
      text->find(",berth_") == std::string::npos) {
    const auto state = read_node(tools, node);
    if (!state) return fail(state.error());
    if (!state->reason.starts_with(kOwnReason)) return "";
  }
  return formatted("GPUs are missing: the node's Gres has {}, and berth finds {}", expected, present);
}

struct Findings {
  std::vector<std::string> problems;
  /// They may pass by themselves in a moment.
  bool are_doubtful = false;
};

Result<Findings> examine(const Paths& broker, const Tools& tools, const std::string& node,
                         std::optional<Bytes> tolerated) {
  const auto status = fetch_status({}, broker);
  if (!status) return fail(status.error());
  // After the reading, so that no job which has memory in it is missed for being new.
  const auto jobs = jobs_on(tools, node);
  if (!jobs) return fail(jobs.error());
  if (!tolerated) tolerated = load_config(status->broker.config).value_or(Config{}).gpu.idle_foreign;
  Findings found;
  for (const DeviceStatus& device : status->devices) {
    if (device.kind == DeviceKind::pool) continue;
    if (device.state == DeviceState::fenced || device.state == DeviceState::unreachable) {
      found.problems.push_back(
          formatted("GPU {} is {}: {}", device.index, to_string(device.state), device.problem.value_or("")));
      found.are_doubtful = found.are_doubtful || device.state == DeviceState::unreachable;
    } else if (const auto leak = find_leak(device, *jobs, *tolerated)) {
      found.problems.push_back(*leak);
      found.are_doubtful = true;
    }
  }
  const auto missing = find_missing_cards(*status, tools, node);
  if (!missing) return fail(missing.error());
  if (!missing->empty()) found.problems.push_back(*missing);
  // Where there is no GPU hardware the host's pool is listed, so this is a driver that has failed.
  if (status->devices.empty())
    found = {{status->notices.empty() ? "the GPU driver lists no devices" : status->notices.front()}, true};
  return found;
}

// Where the host's broker is running it is the one that has seen the faults, whatever Slurm calls the node.
Paths node_broker() {
  const auto node = setting("SLURMD_NODENAME");
  unsetenv("SLURMD_NODENAME");
  Paths host = client_paths();
  if (!node || BrokerLink::try_connect(host).value_or(std::nullopt)) return host;
  setenv("SLURMD_NODENAME", node->c_str(), 1);
  return client_paths();
}

std::optional<pid_t> slurmd_above() {
  for (auto process = read_process(getppid()); process && process->id.pid > 1;
       process = read_process(process->parent)) {
    if (process->name == "slurmd") return process->id.pid;
  }
  return std::nullopt;
}

// slurmd gives its health check neither PATH nor SLURM_CONF, so both are taken from how it was started
// itself.
Environment environment_for_tools() {
  Environment environment = Environment::inherited();
  std::string path = "/usr/local/bin:/usr/bin:/bin";
  if (const auto slurmd = slurmd_above()) {
    const std::string variables = read_file(formatted("/proc/{}/environ", *slurmd), 4U << 20U).value_or("");
    const std::string command = read_file(formatted("/proc/{}/cmdline", *slurmd)).value_or("");
    for (const std::string_view entry : split(variables, '\0')) {
      if (entry.starts_with("SLURM_CONF=") && !setting("SLURM_CONF"))
        environment.entries().emplace_back(entry);
    }
    const auto words = split(command, '\0');
    const auto flag = std::ranges::find(words, "-f");
    if (words.end() - flag > 1 && !setting("SLURM_CONF")) environment.set("SLURM_CONF", flag[1]);
    if (!words.empty() && words[0].starts_with('/'))
      path = formatted("{}/../bin:{}", words[0].substr(0, words[0].rfind('/')), path);
  }
  if (!environment.get("PATH")) environment.set("PATH", path);
  return environment;
}

// Returns what it did, or would do.
Result<std::string> act(const Tools& tools, const std::string& node, const std::string& reason,
                        bool is_dry_run) {
  const auto state = read_node(tools, node);
  if (!state) return fail(state.error());
  if (!state->reason.empty() && !state->reason.starts_with(kOwnReason))
    return formatted("it is left as it is, out of service for {}", quote(state->reason));
  if (reason == state->reason) return state->is_drained ? "it stays drained" : "";
  if (is_dry_run) return reason.empty() ? "it would be resumed" : "it would be drained";
  std::vector<std::string> command{"scontrol", "update", "NodeName=" + node,
                                   reason.empty() ? "State=UNDRAIN" : "State=DRAIN"};
  if (!reason.empty()) command.push_back("Reason=" + reason);
  if (auto done = tools.run(command); !done) return done;
  return reason.empty() ? "it has been resumed" : "it has been drained";
}

}  // namespace

Result<int> health_command(Arguments arguments) {
  Options options(
      "slurm health [OPTIONS]",
      "Drains this node in Slurm while a GPU is fenced, unreachable or missing, or holds memory that\n"
      "belongs to no job; and resumes it afterwards, unless someone else drained it. As a\n"
      "HealthCheckProgram, name berth-slurm itself.");
  std::string node = this_node();
  std::optional<Bytes> tolerated;
  bool is_dry_run = false;
  options.option("node", "NAME", "what Slurm calls this node (default: as slurmd says)", node,
                 parse_node_name);
  options.option("tolerate", "SIZE", "how much may leak on each GPU (default: idle_foreign)", tolerated,
                 parse_bytes);
  options.flag("dry-run", "say what would be done, and change nothing", is_dry_run);
  if (auto words = options.parse(arguments, 0, 0); !words) return fail(std::move(words.error()));

  const Tools tools(environment_for_tools(), kHealthToolTimeout);
  const Paths broker = node_broker();
  auto found = examine(broker, tools, node, tolerated);
  if (found && found->are_doubtful) {
    std::this_thread::sleep_for(kSecondLookAfter);
    found = examine(broker, tools, node, tolerated);
  }
  if (!found) return fail(std::move(found.error()));
  std::string problems = printable(join(found->problems, "; "), 300);
  // scontrol strips them, and the reason would never match.
  std::ranges::replace(problems, '"', '\'');
  const auto done = act(tools, node, problems.empty() ? "" : std::string(kOwnReason) + problems, is_dry_run);
  if (!done) return fail(done.error());
  return print(formatted("{}: {}{}\n", printable(node), problems.empty() ? "healthy" : problems,
                         done->empty() ? "" : "; " + *done))
      .map([] { return 0; });
}

}  // namespace berth::slurm
