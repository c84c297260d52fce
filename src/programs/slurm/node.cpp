#include "programs/slurm/node.hpp"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "base/text.hpp"
#include "os/clock.hpp"
#include "os/host.hpp"
#include "os/process.hpp"

namespace berth::slurm {
namespace {

using namespace std::chrono_literals;

// Longer than the default kill_grace, and shorter than Slurm's default KillWait.
constexpr Duration kEndingPatience = 20s;

void remove_files(const std::string& folder, const std::function<bool(const std::string&)>& test) {
  for (const std::string& name : list_folder(folder)) {
    if (test(name)) unlink(formatted("{}/{}", folder, name).c_str());
  }
}

void end_all_jobs(BrokerLink& link) {
  for (const Time deadline = monotonic_now() + kEndingPatience; monotonic_now() < deadline;
       std::this_thread::sleep_for(50ms)) {
    const auto reply = link.ask<StatusReply>(GetStatus{});
    if (!reply) return;
    Cancel cancel;
    for (const WaiterStatus& waiter : reply->status.waiting) cancel.ids.push_back(waiter.id);
    // The other kinds of lease have no job to end.
    for (const LeaseStatus& lease : reply->status.leases) {
      if (lease.state != LeaseState::reserved && lease.state != LeaseState::held)
        cancel.ids.push_back(lease.id);
    }
    std::erase_if(cancel.ids, is_elsewhere);
    if (cancel.ids.empty()) return;
    for (const CancelOutcome& outcome : link.ask<Cancelled>(cancel).value_or(Cancelled{}).outcomes) {
      for (const ProcessId orphan : outcome.orphans) send_signal(orphan, SIGKILL);
    }
  }
}

}  // namespace

std::string this_node() {
  if (auto name = setting("SLURMD_NODENAME")) return std::move(*name);
  return std::string(split(host_name(), '.').at(0));
}

Result<std::string> parse_node_name(std::string_view text) {
  const auto is_plain = [](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '-' || letter == '_' ||
           letter == '.';
  };
  if (!text.empty() && std::ranges::all_of(text, is_plain)) return std::string(text);
  return fail(ErrorCode::invalid, "{} is not the name of one node; give it as `sinfo -N` shows it",
              quote(text));
}

void clear_allocation(const Paths& paths) {
  if (paths.allocation.empty()) return;
  // A daemon ends when its socket is removed. The runner goes first, so that it starts nothing more.
  remove_files(paths.runtime_folder,
               [](const std::string& name) { return name.ends_with(".sock") && name != "broker.sock"; });
  auto link = BrokerLink::try_connect(paths).value_or(std::nullopt);
  if (link) end_all_jobs(*link);
  remove_files(paths.runtime_folder, [](const std::string&) { return true; });
  rmdir(paths.runtime_folder.c_str());
  // The connection closes once the broker has let go of its files.
  for (const Time deadline = monotonic_now() + kBrokerTimeout;
       link && link->receive(deadline).value_or(std::nullopt);) {
  }
  remove_files(paths.state_folder, [](const std::string&) { return true; });
  rmdir(paths.state_folder.c_str());
}

}  // namespace berth::slurm
