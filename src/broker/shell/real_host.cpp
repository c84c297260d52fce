#include "broker/shell/real_host.hpp"

#include <algorithm>
#include <csignal>
#include <filesystem>

#include "os/users.hpp"

namespace berth {
namespace {

// Pidfds come out of the descriptors that the server leaves spare; further processes are polled.
constexpr size_t kMaxWatches = 128;
constexpr Duration kProcessPoll = std::chrono::milliseconds(250);

}  // namespace

bool RealHost::has_nvidia_device_open(pid_t pid) {
  const std::string folder = formatted("/proc/{}/fd/", pid);
  return std::ranges::any_of(list_folder(folder), [&](const std::string& name) {
    std::error_code unreadable;
    return std::filesystem::read_symlink(folder + name, unreadable).native().starts_with("/dev/nvidia");
  });
}

bool RealHost::is_anothers(pid_t pid) { return kill(pid, 0) != 0 && errno == EPERM; }

std::string RealHost::user_name(Uid uid) { return user_in_words(uid); }

void RealHost::watch(ProcessId process) {
  if (watches_.contains(process)) return;
  Fd pidfd = watches_.size() < kMaxWatches ? open_pidfd(process) : Fd();
  if (!pidfd) {
    polled_.insert(process);
    next_poll_ = kLongAgo;
    return;
  }
  watches_.try_emplace(process, loop_, std::move(pidfd), [this, process] {
    const ProcessId ended = process;
    on_end_(ended);
    watches_.erase(ended);
  });
}

void RealHost::advance(Time now) {
  if (polled_.empty() || now < next_poll_) return;
  next_poll_ = now + kProcessPoll;
  for (const ProcessId process : std::set(polled_)) {
    if (living(process)) continue;
    polled_.erase(process);
    on_end_(process);
  }
}

}  // namespace berth
