#include "devices/host_reader.hpp"

#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"
#include "devices/host_memory.hpp"
#include "devices/pool.hpp"
#include "os/cpus.hpp"
#include "os/process.hpp"

namespace berth {
namespace {

// The second figure of a thread's schedstat is the time for which it was ready and had no core. A kernel
// that has no such file leaves a job's cores at what it really got.
void add_waits_for_cores(pid_t pid, std::map<pid_t, Duration>& waited) {
  for (const std::string& thread : list_folder(formatted("/proc/{}/task", pid))) {
    const std::string text = read_process_file(pid, formatted("task/{}/schedstat", thread)).value_or("");
    if (const auto figures = split(text, ' '); figures.size() > 1)
      waited[to_integer<pid_t>(thread).value_or(0)] =
          Duration(to_integer<Duration::rep>(figures[1]).value_or(0));
  }
}

// The kernel begins to reclaim, and then to kill, before its last free page has gone.
Bytes spare_of(const HostMemory& host) { return less(host.available, std::min(host.total / 20, kGiB)); }

}  // namespace

HostReading HostReader::read(const HostRequest& request) {
  HostReading reading{host_cpus()};
  std::map<LeaseId, Totals> next;
  Bytes of_jobs = 0;
  for (const auto& [lease, tree] : request.jobs) {
    const Totals& before = last_[lease];
    Totals& totals = next[lease];
    HostUse use;
    for (const ProcessUse& process : measure_host_memory(tree)) {
      use.ram += process.most_bytes;
      totals.ran += read_process(process.pid).value_or(Process{}).cpu_time;
      add_waits_for_cores(process.pid, totals.waited);
    }
    use.ran = std::max(totals.ran - before.ran, Duration());
    for (const auto& [thread, waited] : totals.waited)
      use.waited += std::max(
          waited - (before.waited.contains(thread) ? before.waited.at(thread) : Duration()), Duration());
    of_jobs += use.ram;
    reading.leases.emplace_back(lease, use);
  }
  last_ = std::move(next);
  // This comes after the jobs, so that what they take in between is counted twice and not never.
  reading.spare_ram = std::min(read_host_memory(request.roots).map(spare_of).value_or(kMaxBytes),
                               less(request.ram_capacity.value_or(kMaxBytes), of_jobs));
  return reading;
}

}  // namespace berth
