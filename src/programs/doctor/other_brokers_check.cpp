// Finds this host's other brokers in the kernel's table of sockets. It connects to none of them.
#include <set>

#include "base/text.hpp"
#include "os/file.hpp"
#include "os/users.hpp"
#include "programs/doctor/checks.hpp"

namespace berth {
namespace {

std::set<std::string> listening_broker_sockets(const KernelRoots& roots) {
  constexpr std::string_view kListening = " 00010000 ";
  const std::string table = read_file(roots.procfs + "/net/unix", 16U << 20U).value_or("");
  std::set<std::string> sockets;
  for (const std::string_view line : split(table, '\n')) {
    const size_t path = line.find(" /");
    if (path != std::string_view::npos && line.ends_with("/broker.sock") &&
        line.substr(0, path).find(kListening) != std::string_view::npos)
      sockets.emplace(line.substr(path + 1));
  }
  return sockets;
}

// Slurm has given such a job its own share, so its broker competes with none.
bool is_of_slurm_job(std::string_view socket) {
  return socket.find("-job-") != std::string_view::npos ||
         socket.find("/slurm/job-") != std::string_view::npos;
}

}  // namespace

void check_other_brokers(const Site& site, const Chart& chart) {
  // Pools that were configured are this broker's alone.
  if (!site.config.devices.use_gpus && !site.config.devices.pools.empty()) return;
  if (is_of_slurm_job(site.paths.socket)) return;
  constexpr std::string_view kUserFolder = "/tmp/berth-";
  std::vector<std::string> users;
  size_t homes = 0;
  bool has_system = false;
  for (const std::string& socket : listening_broker_sockets(site.config.devices.roots)) {
    if (socket == site.paths.socket || is_of_slurm_job(socket)) continue;
    const std::string folder = socket.substr(0, socket.rfind('/'));
    const auto owner =
        folder.starts_with(kUserFolder) ? to_integer<Uid>(folder.substr(kUserFolder.size())) : std::nullopt;
    if (folder == "/run/berth") {
      has_system = true;
    } else if (owner) {
      users.push_back(user_in_words(*owner));
    } else if (exists(folder + "/broker.lock")) {
      ++homes;
    }
  }
  const auto warn = [&](std::string_view who, std::string remedy) {
    chart.warning(Topic::broker,
                  formatted("{}; brokers do not see each other's leases until the memory is in use", who),
                  std::move(remedy));
  };
  if (has_system) warn("this host also has a system broker", "unset BERTH_HOME and BERTH_SOCKET to use it");
  if (!users.empty()) {
    warn(formatted("another broker runs for {}", join(users, ", ")),
         has_system || site.paths.scope == Paths::Scope::system
             ? "it dates from before the system broker, and ends by itself once its jobs have, unless its "
               "gate is on"
             : "have one broker serve the host: as root, `systemctl enable --now berthd`");
  }
  if (homes > 0) {
    warn(formatted("{} other broker{} in a BERTH_HOME", homes, homes == 1 ? " runs" : "s run"),
         "keep them to different devices, or run `berth broker stop` with that BERTH_HOME");
  }
}

}  // namespace berth
