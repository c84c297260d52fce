#include "devices/amd.hpp"

#include <algorithm>

#include "base/plain_text.hpp"
#include "base/text.hpp"
#include "devices/amd_reader.hpp"
#include "os/file.hpp"

namespace berth {
namespace {

// A GPU as KFD, the compute driver, describes it.
struct Node {
  std::uint64_t gpu_id = 0;
  std::string properties;
};

struct AmdCard {
  std::string folder;
  std::string address;
  std::string pci_id;
  /// Its place among KFD's GPUs, or after them all.
  size_t rank = 0;
  std::uint64_t unique_id = 0;
};

// In the order in which ROCm numbers them. Like ROCm, it skips those that a container may not read.
std::vector<Node> list_nodes(const KernelRoots& roots) {
  const std::string folder = roots.sysfs + "/class/kfd/kfd/topology/nodes";
  std::vector<std::string> names = list_folder(folder);
  std::ranges::sort(names, {}, [](const std::string& name) { return to_integer<std::uint32_t>(name); });
  std::vector<Node> nodes;
  for (const std::string& name : names) {
    const std::uint64_t gpu_id = read_number(formatted("{}/{}/gpu_id", folder, name)).value_or(0);
    auto properties = read_file(formatted("{}/{}/properties", folder, name));
    if (gpu_id != 0 && properties) nodes.push_back({gpu_id, std::move(*properties)});
  }
  return nodes;
}

std::vector<AmdCard> list_cards(const KernelRoots& roots, const std::vector<Node>& nodes) {
  const std::string drm = roots.sysfs + "/class/drm";
  std::vector<AmdCard> cards;
  for (const std::string& name : list_folder(drm)) {
    // Connectors are there too, as card0-DP-1.
    if (!name.starts_with("card") || !to_integer<std::uint32_t>(name.substr(4))) continue;
    const std::string folder = formatted("{}/{}/device", drm, name);
    const std::string uevent = read_file(folder + "/uevent").value_or("");
    if (text_after(uevent, "DRIVER=") != "amdgpu") continue;
    const auto node = std::ranges::find_if(nodes, [&](const Node& candidate) {
      const auto minor = number_after(candidate.properties, "drm_render_minor ");
      return minor && exists(formatted("{}/drm/renderD{}", folder, *minor));
    });
    // ROCm knows only the id that KFD gives it.
    const auto unique_id = node != nodes.end() ? number_after(node->properties, "unique_id ")
                                               : read_number(folder + "/unique_id", 16);
    cards.push_back({folder, printable(text_after(uevent, "PCI_SLOT_NAME=").value_or("")),
                     printable(text_after(uevent, "PCI_ID=").value_or("")),
                     static_cast<size_t>(node - nodes.begin()), unique_id.value_or(0)});
  }
  std::ranges::sort(cards, {}, [](const AmdCard& card) { return std::tie(card.rank, card.address); });
  return cards;
}

// No file says so. An APU has no memory chips to describe, and the CPU sees all of its carve-out, if it has
// one.
bool is_apu(const AmdCard& card) {
  const auto carve_out = read_number(card.folder + "/mem_info_vram_total");
  if (carve_out.value_or(0) == 0) return exists(card.folder + "/mem_info_gtt_total");
  // Before Linux 6.7 every device has this file. It reads "unknown" on APUs, and on some cards too.
  const std::string chip_vendor = read_file(card.folder + "/mem_info_vram_vendor").value_or("unknown");
  if (!chip_vendor.starts_with("unknown")) return false;
  if (exists(card.folder + "/mem_busy_percent") || exists(card.folder + "/board_info")) return false;
  return carve_out == read_number(card.folder + "/mem_info_vis_vram_total");
}

// Most consumer cards have no product name.
std::string name_of(const AmdCard& card, const Node* node, bool integrated) {
  std::string name = printable(trim(read_file(card.folder + "/product_name").value_or("")), 96);
  if (name.empty()) name = formatted("AMD {} {}", integrated ? "APU" : "GPU", card.pci_id);
  const auto target = node != nullptr ? number_after(node->properties, "gfx_target_version ") : std::nullopt;
  if (!target || *target == 0) return name;
  return formatted("{} gfx{}{:x}{:x}", name, *target / 10000, *target / 100 % 100, *target % 100);
}

}  // namespace

std::vector<FoundDevice> find_amd(const KernelRoots& roots, std::uint32_t first_index) {
  const std::vector<Node> nodes = list_nodes(roots);
  const std::vector<AmdCard> cards = list_cards(roots, nodes);
  const auto clients = std::make_shared<DrmClients>(roots.procfs);
  std::vector<FoundDevice> devices;
  size_t next_without_node = nodes.size();
  for (const AmdCard& card : cards) {
    const Node* node = card.rank < nodes.size() ? &nodes[card.rank] : nullptr;
    DeviceInfo info{
        .index = first_index + static_cast<std::uint32_t>(devices.size()),
        .kind = DeviceKind::amd,
        .rocm_index = static_cast<std::uint32_t>(node != nullptr ? card.rank : next_without_node++),
        .is_integrated = is_apu(card)};
    const bool has_uuid =
        card.unique_id != 0 && std::ranges::count(cards, card.unique_id, &AmdCard::unique_id) == 1;
    // A job's environment is made from the id, so it holds what ROCR_VISIBLE_DEVICES takes.
    info.id = has_uuid ? formatted("GPU-{:016x}", card.unique_id) : formatted("AMD-{}", info.rocm_index);
    info.name = name_of(card, node, info.is_integrated);
    info.index_is_portable = node != nullptr && info.index == info.rocm_index;
    // As the kernel does, which gives compute work the carve-out only where that is the larger.
    info.uses_host_memory = info.is_integrated && read_number(card.folder + "/mem_info_vram_total") <
                                                      read_number(card.folder + "/mem_info_gtt_total");
    AmdSource source{roots, card.folder, card.address, std::nullopt, info.uses_host_memory, clients};
    if (node != nullptr) source.gpu_id = node->gpu_id;
    devices.push_back({std::move(info), make_amd_reader(std::move(source)), {}});
  }
  return devices;
}

}  // namespace berth
