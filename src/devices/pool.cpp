#include "devices/pool.hpp"

#include <algorithm>

#include "devices/host_memory.hpp"
#include "os/process.hpp"

namespace berth {
namespace {

// Mapped files are left out: the kernel can drop them, and MemAvailable counts them as free.
std::optional<Bytes> held_bytes(pid_t pid, std::string_view file, std::string_view private_key,
                                std::string_view shared_key) {
  const std::string text = read_file(formatted("/proc/{}/{}", pid, file)).value_or("");
  const auto private_kib = number_after(text, private_key);
  if (!private_kib) return std::nullopt;
  return (*private_kib + number_after(text, shared_key).value_or(0)) * 1024;
}

class PoolReader final : public DeviceReader {
 public:
  PoolReader(std::optional<Bytes> size, KernelRoots roots) : size_(size), roots_(std::move(roots)) {}

  Result<Snapshot> read(const ReadRequest& request) override {
    Snapshot snapshot;
    Bytes observed = 0;
    for (const JobTree& job : request.jobs) {
      for (const ProcessUse& use : measure_host_memory(job)) {
        if (std::ranges::count(snapshot.processes, use.pid, &ProcessUse::pid) > 0) continue;
        snapshot.processes.push_back(use);
        observed += use.most_bytes;
      }
    }
    const auto host = read_host_memory(roots_);
    if (!host) return fail(host.error());
    snapshot.total = snapshot.usable = size_.value_or(host->total);
    snapshot.used = std::min(std::max(observed, less(snapshot.total, host->available)), kMaxBytes);
    return snapshot;
  }

 private:
  std::optional<Bytes> size_;
  KernelRoots roots_;
};

}  // namespace

std::vector<ProcessUse> measure_host_memory(const JobTree& job) {
  std::vector<pid_t> pids = job.count_roots ? job.roots : std::vector<pid_t>();
  for (const pid_t root : job.roots) {
    for (const Process& process : descendants(root)) pids.push_back(process.id.pid);
  }
  std::ranges::sort(pids);
  pids.erase(std::unique(pids.begin(), pids.end()), pids.end());

  std::vector<ProcessUse> uses;
  Bytes sum = 0;
  for (const pid_t pid : pids) {
    if (const auto bytes = held_bytes(pid, "status", "RssAnon:", "RssShmem:")) {
      uses.push_back({pid, bytes, *bytes});
      sum += *bytes;
    }
  }
  // Forked workers share pages, which the cheap figure counts once for each. The exact one walks every page,
  // so it is read only before a job would be blamed.
  if (sum > job.reserved && uses.size() > 1) {
    for (ProcessUse& use : uses) {
      use.most_bytes =
          held_bytes(use.pid, "smaps_rollup", "Pss_Anon:", "Pss_Shmem:").value_or(use.most_bytes);
      use.bytes = use.most_bytes;
    }
  }
  return uses;
}

std::shared_ptr<DeviceReader> make_pool_reader(std::optional<Bytes> size, KernelRoots roots) {
  return std::make_shared<PoolReader>(size, std::move(roots));
}

}  // namespace berth
