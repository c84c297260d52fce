#include "os/paths.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>

#include "base/text.hpp"
#include "os/environment.hpp"
#include "os/file.hpp"
#include "os/host.hpp"
#include "os/users.hpp"

namespace berth {
namespace {

// Not XDG_RUNTIME_DIR: cron does not set it, and it is removed at logout, while jobs run on.
std::string folder_in_tmp() { return formatted("/tmp/berth-{}", geteuid()); }

std::string absolute(std::string path) {
  while (path.size() > 1 && path.back() == '/') path.pop_back();
  if (path.starts_with('/')) return path;
  return current_folder().map([&](const std::string& folder) { return folder + '/' + path; }).value_or(path);
}

std::string xdg_folder(const char* variable, std::string_view in_home) {
  if (const auto folder = setting(variable); folder && folder->starts_with('/')) return *folder;
  if (const auto home = setting("HOME")) return formatted("{}/{}", *home, in_home);
  const auto user = find_user(getuid());
  return formatted("{}/{}", user ? user->home : folder_in_tmp(), in_home);
}

Paths paths_in(Paths::Scope scope, const std::string& runtime, std::string state, std::string config) {
  return {scope, runtime + "/broker.sock", runtime, std::move(state), std::move(config)};
}

// It becomes part of a path.
std::optional<std::string> slurm_name(const char* variable) {
  auto name = setting(variable);
  if (name) std::ranges::replace(*name, '/', '_');
  return name;
}

// A job that Slurm gave GPUs or shards gets a broker of its own. One from outside may number the cards
// differently, since Slurm can hide the others; and one that another job started would see only that job's
// cards, and be killed with it. The shell of `salloc` has a job id but no node, and is not in the job.
std::optional<std::string> allocation_with_gpus() {
  if (!setting("SLURMD_NODENAME") || (!setting("SLURM_JOB_GPUS") && !setting("SLURM_STEP_GPUS")))
    return std::nullopt;
  return slurm_name("SLURM_JOB_ID");
}

// Empty for the host's own. Several Slurm nodes can be one host, and BERTH_HOME travels with a job to others.
std::string name_under_slurm(std::string_view host) {
  const auto node = slurm_name("SLURMD_NODENAME");
  if (!node) return "";
  if (const auto job = allocation_with_gpus()) {
    const auto restarts = slurm_name("SLURM_RESTART_COUNT");
    // The same goes for a step that has only some of the job's cards.
    const auto cards = slurm_name("SLURM_STEP_GPUS");
    return formatted("job-{}{}-{}{}", *job, restarts ? "." + *restarts : "", *node,
                     cards && cards != setting("SLURM_JOB_GPUS") ? "-gpus" + *cards : "");
  }
  const bool is_host = *node == host || *node == host.substr(0, host.find('.'));
  return is_host && !(setting("BERTH_HOME") && setting("SLURM_JOB_ID")) ? "" : "node-" + *node;
}

}  // namespace

std::string user_runtime_folder() {
  std::string folder = folder_in_tmp();
  struct stat about {};
  // It is made here, so that nobody can take the name between this look and its use.
  if (lstat(folder.c_str(), &about) != 0 &&
      (mkdir(folder.c_str(), 0700) == 0 || lstat(folder.c_str(), &about) != 0))
    return folder;
  if (about.st_uid == geteuid()) return folder;
  return formatted("{}/tmp-{}", user_state_folder(), host_name());
}

std::string user_state_folder() {
  const auto home = setting("BERTH_HOME");
  return home ? absolute(*home) : xdg_folder("XDG_STATE_HOME", ".local/state") + "/berth";
}

Result<std::string> current_folder() {
  std::array<char, PATH_MAX> folder{};
  if (getcwd(folder.data(), folder.size()) == nullptr) return system_failure("tell the current folder");
  return folder.data();
}

Paths own_paths() {
  const std::string shared = user_state_folder();
  const bool in_home = setting("BERTH_HOME").has_value();
  const auto scope = in_home ? Paths::Scope::home : Paths::Scope::user;
  std::string config =
      (in_home ? shared : xdg_folder("XDG_CONFIG_HOME", ".config") + "/berth") + "/config.toml";
  const std::string host = host_name();
  const std::string name = name_under_slurm(host);
  if (!name.empty()) {
    const std::string state = formatted("{}/slurm/{}", shared, name);
    Paths paths = paths_in(scope, in_home ? state + "/run" : formatted("{}-{}", folder_in_tmp(), name), state,
                           std::move(config));
    paths.allocation = allocation_with_gpus().value_or("");
    return paths;
  }
  if (in_home) return paths_in(scope, shared, shared, std::move(config));
  // State is per host, since homes are often on NFS.
  return paths_in(scope, folder_in_tmp(), formatted("{}/{}", shared, host), std::move(config));
}

Paths system_paths() {
  if (setting("BERTH_HOME")) {
    Paths paths = own_paths();
    paths.scope = Paths::Scope::system;
    return paths;
  }
  return paths_in(Paths::Scope::system, kSystemFolder, "/var/lib/berth", "/etc/berth/config.toml");
}

Paths client_paths() {
  if (const auto socket = setting("BERTH_SOCKET"))
    return {.scope = Paths::Scope::other, .socket = absolute(*socket)};
  // The folder stays while the system broker is down, so that nobody starts a second one meanwhile.
  if (!setting("BERTH_HOME") && !allocation_with_gpus() && exists(kSystemFolder)) return system_paths();
  return own_paths();
}

Result<> ensure_own_folder(const std::string& path) {
  if (auto made = make_folder(path); !made) return made;
  struct stat link {};
  struct stat folder {};
  if (lstat(path.c_str(), &link) != 0 || stat(path.c_str(), &folder) != 0)
    return system_failure("inspect " + path);
  if (!S_ISDIR(folder.st_mode)) {
    return fail(ErrorCode::invalid, "{} is not a folder; remove it, or set BERTH_HOME to a folder",
                quote(path));
  }
  if (link.st_uid != geteuid() || folder.st_uid != geteuid()) {
    return fail(ErrorCode::denied,
                "{} belongs to another user; have it removed, or set BERTH_HOME to a folder of your own",
                quote(path));
  }
  if ((folder.st_mode & (S_IWOTH | S_ISVTX)) == S_IWOTH) {
    return fail(ErrorCode::denied,
                "anyone may write to {}; run chmod o-w on it, or set BERTH_HOME to a folder of your own",
                quote(path));
  }
  return {};
}

std::optional<std::string> library_folder() {
  // From the maps, since dladdr gives the path as it was loaded: perhaps relative to a folder that has been
  // left.
  const auto here = reinterpret_cast<std::uintptr_t>(&library_folder);
  const std::string maps = read_file("/proc/self/maps", 64U << 20U).value_or("");
  for (const std::string_view line : split(maps, '\n')) {
    const auto range = split(line.substr(0, line.find(' ')), '-');
    if (range.size() != 2 || to_integer<std::uintptr_t>(range[0], 16) > here ||
        to_integer<std::uintptr_t>(range[1], 16) <= here)
      continue;
    const size_t slash = line.find('/');
    if (slash == std::string_view::npos || line.find(".so", line.rfind('/')) == std::string_view::npos) break;
    return std::string(line.substr(slash, line.rfind('/') - slash));
  }
  return std::nullopt;
}

std::string sibling_program(std::string_view name) {
  std::array<char, PATH_MAX> buffer{};
  const ssize_t length = readlink("/proc/self/exe", buffer.data(), buffer.size());
  const std::string_view self(buffer.data(), length < 0 ? 0 : static_cast<size_t>(length));
  return formatted("{}{}", self.substr(0, self.rfind('/') + 1), name);
}

}  // namespace berth
