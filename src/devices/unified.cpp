#include "devices/unified.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "devices/host_memory.hpp"
#include "os/file.hpp"

namespace berth {
namespace {

// On a small board the system needs much of the memory, and running out ends more than the job.
constexpr Bytes kSmallBoard = 16 * kGiB;
constexpr double kSmallBoardFraction = 0.6;

struct Chip {
  /// In the device tree.
  std::string_view compatible;
  /// No discrete card has the same.
  ComputeCapability compute_capability;
};
constexpr std::array<Chip, 5> kJetsonChips{{{"nvidia,tegra210", {5, 3}},
                                            {"nvidia,tegra186", {6, 2}},
                                            {"nvidia,tegra194", {7, 2}},
                                            {"nvidia,tegra234", {8, 7}},
                                            {"nvidia,tegra264", {11, 0}}}};
constexpr ComputeCapability kGb10{12, 1};
constexpr std::array<std::string_view, 6> kIntegratedNames{"(nvgpu)", "tegra", "xavier",
                                                           "orin",    "thor",  "gb10"};

class JetsonReader final : public DeviceReader {
 public:
  explicit JetsonReader(KernelRoots roots) : roots_(std::move(roots)) {}

  Result<Snapshot> read(const ReadRequest& /*request*/) override { return read_unified_memory(roots_); }

 private:
  KernelRoots roots_;
};

}  // namespace

bool is_nvidia_integrated(const DeviceInfo& info) {
  const auto is_its_chip = [&](const Chip& chip) {
    return info.compute_capability == chip.compute_capability;
  };
  if (info.compute_capability == kGb10 || std::ranges::any_of(kJetsonChips, is_its_chip)) return true;
  const std::string name = lowercase(info.name);
  return std::ranges::any_of(
      split(name, ' '), [](std::string_view word) { return std::ranges::count(kIntegratedNames, word) > 0; });
}

void mark_as_unified(DeviceInfo& info, const KernelRoots& roots) {
  info.is_integrated = info.uses_host_memory = true;
  const auto host = read_host_memory(roots);
  if (!host || host->physical <= kSmallBoard) info.default_capacity_fraction = kSmallBoardFraction;
}

Result<Snapshot> read_unified_memory(const KernelRoots& roots) {
  const auto host = read_host_memory(roots);
  if (!host) return fail(host.error());
  // The total is what CUDA reports, since the frameworks' caps are fractions of that.
  return Snapshot{host->physical, host->total, less(host->total, host->available), false};
}

std::optional<FoundDevice> find_jetson(const KernelRoots& roots) {
  const std::string tree = roots.sysfs + "/firmware/devicetree/base/";
  const std::string compatible = read_file(tree + "compatible").value_or("");
  for (const Chip& chip : kJetsonChips) {
    if (std::ranges::count(split(compatible, '\0'), chip.compatible) == 0) continue;
    DeviceInfo info{.id = "tegra",
                    .name = printable(trim(read_file(tree + "model").value_or("NVIDIA Jetson")), 96),
                    .kind = DeviceKind::nvidia,
                    .index_is_portable = true,
                    .compute_capability = chip.compute_capability};
    mark_as_unified(info, roots);
    return FoundDevice{std::move(info), std::make_shared<JetsonReader>(roots), {}};
  }
  return std::nullopt;
}

}  // namespace berth
