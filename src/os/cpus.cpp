#include "os/cpus.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>

#include "base/format.hpp"
#include "base/text.hpp"
#include "os/file.hpp"

namespace berth {
namespace {

// A quota is the time that the group may run in each period. It is "max" or -1 if there is no limit.
void apply_cpu_quota(std::string_view quota, std::string_view period, std::uint32_t& cpus) {
  const auto allowed = to_integer<std::uint64_t>(trim(quota));
  const auto in_each = to_integer<std::uint64_t>(trim(period));
  if (allowed > 0U && in_each > 0U)
    cpus = static_cast<std::uint32_t>(std::min<std::uint64_t>(cpus, (*allowed + *in_each - 1) / *in_each));
}

// A limit on any ancestor binds too. In a container the path may not exist, and only the mount's root does.
void apply_cpu_quotas(std::string_view group, bool is_version_2, std::uint32_t& cpus) {
  for (group = group == "/" ? "" : group;; group = group.substr(0, group.rfind('/'))) {
    const auto file = [&](std::string_view name) {
      return read_file(formatted("/sys/fs/cgroup{}{}/{}", is_version_2 ? "" : "/cpu", group, name))
          .value_or("");
    };
    if (is_version_2) {
      const std::string both = file("cpu.max");
      apply_cpu_quota(both.substr(0, both.find(' ')), both.substr(both.find(' ') + 1), cpus);
    } else {
      apply_cpu_quota(file("cpu.cfs_quota_us"), file("cpu.cfs_period_us"), cpus);
    }
    if (!group.starts_with('/')) return;
  }
}

}  // namespace

std::uint32_t host_cpus() { return static_cast<std::uint32_t>(std::max(sysconf(_SC_NPROCESSORS_ONLN), 1L)); }

std::uint32_t usable_cpus() {
  cpu_set_t allowed;
  std::uint32_t cpus =
      sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : host_cpus();
  const std::string groups = read_file("/proc/self/cgroup").value_or("");
  for (const std::string_view line : split(groups, '\n')) {
    const auto parts = split(line, ':');
    if (parts.size() == 3 && (parts[1].empty() || std::ranges::count(split(parts[1], ','), "cpu") > 0))
      apply_cpu_quotas(parts[2], parts[1].empty(), cpus);
  }
  return cpus;
}

}  // namespace berth
