#include "devices/host_memory.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "os/file.hpp"

namespace berth {
namespace {

struct CgroupFiles {
  const char* mount;
  const char* limit;
  const char* usage;
  const char* active_cache;
  const char* inactive_cache;
};
constexpr CgroupFiles kCgroupV2{"/fs/cgroup", "/memory.max", "/memory.current", "active_file ",
                                "inactive_file "};
constexpr CgroupFiles kCgroupV1{"/fs/cgroup/memory", "/memory.limit_in_bytes", "/memory.usage_in_bytes",
                                "total_active_file ", "total_inactive_file "};

// A limit on any ancestor binds too. In a container the path may not exist, and only the mount's root does.
void apply_limits(const KernelRoots& roots, const CgroupFiles& files, std::string_view group, Bytes physical,
                  HostMemory& memory) {
  for (group = group == "/" ? "" : group;; group = group.substr(0, group.rfind('/'))) {
    const std::string folder = formatted("{}{}{}", roots.sysfs, files.mount, group);
    if (const auto limit = read_number(folder + files.limit); limit && *limit < physical) {
      const std::string statistics = read_file(folder + "/memory.stat").value_or("");
      const Bytes cache = number_after(statistics, files.active_cache).value_or(0) +
                          number_after(statistics, files.inactive_cache).value_or(0);
      const Bytes used = less(read_number(folder + files.usage).value_or(0), cache);
      memory.total = std::min(memory.total, *limit);
      memory.available = std::min(memory.available, less(*limit, used));
    }
    if (!group.starts_with('/')) return;
  }
}

}  // namespace

Result<HostMemory> read_host_memory(const KernelRoots& roots) {
  const std::string path = roots.procfs + "/meminfo";
  const std::string text = read_file(path).value_or("");
  const auto total_kib = number_after(text, "MemTotal:");
  const auto available_kib = number_after(text, "MemAvailable:");
  if (!total_kib || !available_kib || *total_kib > kMaxBytes / 1024) {
    return fail(ErrorCode::no_device, "{} gives no MemTotal and MemAvailable; is procfs mounted there?",
                quote(path));
  }
  const Bytes physical = *total_kib * 1024;
  HostMemory memory{physical, std::min(*available_kib, *total_kib) * 1024, physical};

  const std::string groups = read_file(roots.procfs + "/self/cgroup").value_or("");
  for (const std::string_view line : split(groups, '\n')) {
    if (line.starts_with("0::")) apply_limits(roots, kCgroupV2, line.substr(3), physical, memory);
    if (const size_t at = line.find(":memory:"); at != std::string_view::npos) {
      apply_limits(roots, kCgroupV1, line.substr(at + 8), physical, memory);
    }
  }
  return memory;
}

}  // namespace berth
