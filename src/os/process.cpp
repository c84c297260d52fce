#include "os/process.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <ctime>
#include <map>
#include <thread>
#include <unordered_set>

#include "base/text.hpp"
#include "os/clock.hpp"
#include "os/mark.hpp"
#include "os/own_files.hpp"
#include "os/system_calls.hpp"

namespace berth {
namespace {

// Fields of /proc/PID/stat, counted from the one after the name.
constexpr size_t kStateField = 0;
constexpr size_t kParentField = 1;
constexpr size_t kFirstTimeField = 11;
constexpr size_t kLastTimeField = 14;
constexpr size_t kThreadsField = 17;
constexpr size_t kStartField = 19;

std::vector<std::string> list_under_proc(const std::string& path) {
  errno = 0;
  std::vector<std::string> names = list_folder(path);
  if (names.empty() && is_shortage(errno)) throw CannotLook(path);
  return names;
}

std::vector<pid_t> listed_children(const Process& parent) {
  const std::string tasks = formatted("/proc/{}/task", parent.id.pid);
  std::vector<pid_t> children;
  for (const std::string& thread :
       parent.threads == 1 ? std::vector{std::to_string(parent.id.pid)} : list_under_proc(tasks)) {
    const std::string text =
        read_process_file(parent.id.pid, formatted("task/{}/children", thread), 4 << 20U).value_or("");
    for (const std::string_view word : split(text, ' ')) {
      if (const auto pid = to_integer<pid_t>(word)) children.push_back(*pid);
    }
  }
  return children;
}

}  // namespace

std::optional<std::string> read_process_file(pid_t pid, std::string_view name, size_t limit) {
  const std::string path = formatted("/proc/{}/{}", pid, name);
  for (int tries_left = 20;; --tries_left) {
    auto text = read_file(path, limit);
    if (text || !is_shortage(errno)) return text;
    // A shortage of the whole host often passes in a moment. This process's own limit does not.
    if (errno == EMFILE || tries_left == 0) throw CannotLook(path);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

std::optional<Process> read_process(pid_t pid) {
  const auto text = read_process_file(pid, "stat");
  if (!text) return std::nullopt;
  // The name may itself hold spaces and parentheses.
  const size_t name_begin = text->find('(');
  const size_t name_end = text->rfind(") ");
  if (name_begin == std::string::npos || name_end == std::string::npos) return std::nullopt;
  const auto fields = split(std::string_view(*text).substr(name_end + 2), ' ');
  if (fields.size() <= kStartField) return std::nullopt;

  Process process;
  process.id = {pid, to_integer<std::uint64_t>(fields[kStartField]).value_or(0)};
  process.parent = to_integer<pid_t>(fields[kParentField]).value_or(0);
  process.threads = to_integer<std::uint32_t>(fields[kThreadsField]).value_or(1);
  // A process whose first thread has exited shows as a zombie while its other threads work on.
  process.ended = fields[kStateField] == "X" || (fields[kStateField] == "Z" && process.threads <= 1);
  for (size_t field = kFirstTimeField; field <= kLastTimeField; ++field)
    process.cpu_time += Duration(std::chrono::seconds(1)) / sysconf(_SC_CLK_TCK) *
                        to_integer<Duration::rep>(fields[field]).value_or(0);
  process.stopped = fields[kStateField] == "T";
  process.name = text->substr(name_begin + 1, name_end - name_begin - 1);
  return process;
}

std::optional<Process> living(ProcessId id) {
  auto process = id.pid > 0 ? read_process(id.pid) : std::nullopt;
  if (!process || process->id != id || process->ended) return std::nullopt;
  return process;
}

std::optional<uid_t> owner_of(pid_t pid) {
  const auto uid = number_after(read_process_file(pid, "status").value_or(""), "Uid:");
  if (!uid) return std::nullopt;
  return static_cast<uid_t>(*uid);
}

bool is_shared_helper(const Process& process) {
  // With -P, catatonit is the process that keeps rootless Podman's namespaces. Without it, it runs a command.
  if (process.name == "catatonit")
    return read_process_file(process.id.pid, "cmdline").value_or("").ends_with(std::string_view("\0-P\0", 4));
  constexpr auto kHelpers = std::to_array<std::string_view>(
      {"podman pause", "aardvark-dns", "ssh-agent", "gpg-agent", "dirmngr", "keyboxd"});
  return std::ranges::count(kHelpers, process.name) > 0;
}

bool is_container_supervisor(const Process& process) {
  return process.name == "conmon" || process.name.starts_with("containerd-shim");
}

std::optional<Process> container_supervisor_of(pid_t pid) {
  constexpr int kMaxDepth = 1024;
  std::optional<Process> process = read_process(pid);
  for (int depth = 0; process && process->parent > 0 && depth < kMaxDepth; ++depth) {
    process = read_process(process->parent);
    if (process && is_container_supervisor(*process)) return process;
  }
  return std::nullopt;
}

Time start_time(ProcessId id) {
  timespec since_boot{};
  const Time now = monotonic_now();
  clock_gettime(CLOCK_BOOTTIME, &since_boot);
  const Duration tick = Duration(std::chrono::seconds(1)) / sysconf(_SC_CLK_TCK);
  const Duration uptime = std::chrono::seconds(since_boot.tv_sec) + Duration(since_boot.tv_nsec);
  return now - (uptime - tick * static_cast<Duration::rep>(id.start));
}

void for_each_process(const std::function<void(const Process&)>& visit) {
  constexpr int kMaxListings = 16;
  std::unordered_set<pid_t> seen;
  bool found_new = true;
  for (int listing = 0; found_new && listing < kMaxListings; ++listing) {
    found_new = false;
    for (const std::string& name : list_under_proc("/proc")) {
      const auto pid = to_integer<pid_t>(name);
      if (!pid || !seen.insert(*pid).second) continue;
      found_new = true;
      if (const auto process = read_process(*pid)) visit(*process);
    }
  }
}

std::vector<Process> descendants(pid_t root) {
  static const bool kernel_lists_children = exists("/proc/thread-self/children");
  std::map<pid_t, std::vector<pid_t>> children_of;
  if (!kernel_lists_children) {
    for_each_process([&](const Process& process) { children_of[process.parent].push_back(process.id.pid); });
  }
  std::vector<Process> tree;
  if (auto process = read_process(root)) tree.push_back(std::move(*process));
  std::unordered_set<pid_t> members{root};
  const Token own_mark = mark_of(root).value_or(0);
  for (size_t next = 0; next < tree.size(); ++next) {
    for (const pid_t pid :
         kernel_lists_children ? listed_children(tree[next]) : children_of[tree[next].id.pid]) {
      auto child = read_process(pid);
      // Its parent is checked again, since the pid may have been reused after it was listed.
      if (!child || child->ended || !members.contains(child->parent) || is_stranger(mark_of(pid), own_mark) ||
          is_shared_helper(*child))
        continue;
      if (members.insert(pid).second) tree.push_back(std::move(*child));
    }
  }
  if (!tree.empty()) tree.erase(tree.begin());
  return tree;
}

Fd open_pidfd(ProcessId id) {
  Fd pidfd(static_cast<int>(syscall(kPidfdOpen, id.pid, 0)));
  // Checked after the open, so the descriptor cannot be of a later process with that pid.
  return living(id) ? std::move(pidfd) : Fd();
}

bool send_signal(ProcessId id, int signal) {
  if (const Fd pidfd = open_pidfd(id)) return syscall(kPidfdSendSignal, pidfd.get(), signal, nullptr, 0) == 0;
  return living(id) && kill(id.pid, signal) == 0;
}

std::string boot_id() { return std::string(trim(read_file("/proc/sys/kernel/random/boot_id").value_or(""))); }

std::uint64_t mount_namespace() {
  struct stat info {};
  return stat("/proc/self/ns/mnt", &info) == 0 ? info.st_ino : 0;
}

std::uint64_t pid_namespace(pid_t pid) { return identity_of(formatted("/proc/{}/ns/pid", pid)).inode; }

}  // namespace berth
