#include "devices/amd_reader.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "devices/host_memory.hpp"
#include "devices/process_use.hpp"
#include "os/file.hpp"

namespace berth {
namespace {

class AmdReader final : public DeviceReader {
 public:
  explicit AmdReader(AmdSource source) : source_(std::move(source)) {}

  Result<Snapshot> read(const ReadRequest& request) override {
    source_.clients->search();
    const std::vector<ProcessUse> before = list_processes();
    auto snapshot = read_memory();
    if (snapshot && !before.empty()) snapshot->processes = reconcile(before, list_processes());
    if (snapshot && request.with_device_load) snapshot->load_percent = read_load(!before.empty());
    return snapshot;
  }

 private:
  [[nodiscard]] std::string_view region() const { return source_.by_gtt ? "gtt" : "vram"; }

  // On many kernels, reading the load wakes a card that sleeps, and puts off its next sleep. So a card that
  // may sleep is asked only while a program keeps it awake anyway.
  [[nodiscard]] std::optional<std::uint32_t> read_load(bool is_in_use) const {
    const auto power = [&](std::string_view file) {
      return std::string(trim(read_file(formatted("{}/power/{}", source_.folder, file)).value_or("")));
    };
    if (power("runtime_status").starts_with("suspend") || (power("control") == "auto" && !is_in_use))
      return std::nullopt;
    const auto percent = read_number(source_.folder + "/gpu_busy_percent");
    return percent && *percent <= 100 ? std::optional(static_cast<std::uint32_t>(*percent)) : std::nullopt;
  }

  [[nodiscard]] Result<Snapshot> read_memory() const {
    const std::string stem = formatted("{}/mem_info_{}_", source_.folder, region());
    const auto total = read_number(stem + "total");
    const auto used = read_number(stem + "used");
    if (!total || !used || *total == 0 || *total > kMaxBytes) {
      return fail(ErrorCode::no_device, "{} gives no size; see what dmesg says of amdgpu",
                  printable(stem + (used ? "total" : "used")));
    }
    Snapshot snapshot{*total, *total, std::min(*used, *total), source_.gpu_id || has_fdinfo_};
    if (!source_.by_gtt) return snapshot;
    // GTT is only a limit: the pages come from the host when they are needed.
    const auto host = read_host_memory(source_.roots);
    if (!host) return fail(host.error());
    snapshot.used = std::max(snapshot.used, less(*total, host->available));
    return snapshot;
  }

  // KFD and fdinfo may both count a process's memory, so the larger figure stands.
  std::vector<ProcessUse> list_processes() {
    auto clients = source_.clients->uses(source_.address, region());
    has_fdinfo_ = has_fdinfo_ || clients;
    std::vector<ProcessUse> uses = std::move(clients).value_or(std::vector<ProcessUse>());
    if (!source_.gpu_id) return uses;
    const std::string folder = source_.roots.sysfs + "/class/kfd/kfd/proc";
    for (const std::string& name : list_folder(folder)) {
      const auto pid = to_integer<pid_t>(name);
      const Bytes bytes = read_number(formatted("{}/{}/vram_{}", folder, name, *source_.gpu_id)).value_or(0);
      // A compute process has a file for every card, also for those that it does not use.
      if (!pid || bytes == 0 || bytes > kMaxBytes) continue;
      ProcessUse& use = entry_for(uses, {*pid});
      use.bytes = use.most_bytes = std::max(use.most_bytes, bytes);
      use.computes = true;
    }
    return uses;
  }

  AmdSource source_;
  bool has_fdinfo_ = false;
};

}  // namespace

std::shared_ptr<DeviceReader> make_amd_reader(AmdSource source) {
  return std::make_shared<AmdReader>(std::move(source));
}

}  // namespace berth
