#include <unistd.h>

#include <algorithm>
#include <map>

#include "base/text.hpp"
#include "client/broker_session.hpp"
#include "config/config.hpp"
#include "programs/slurm/commands.hpp"
#include "programs/slurm/node.hpp"
#include "slurm/offers.hpp"
#include "ui/console.hpp"

namespace berth::slurm {
namespace {

constexpr Bytes kLeastShardBytes = kMiB;

struct Card {
  std::string type;
  Bytes capacity = 0;
  std::uint64_t shards = 0;
  std::string file;
  /// Which variables Slurm is to set for it.
  std::string flags;
  bool file_is_guessed = false;
};

// "NVIDIA A100-SXM4-80GB" is a100_sxm4_80gb.
std::string type_for(std::string_view name) {
  std::string type;
  for (const char letter : lowercase(name)) {
    const bool is_plain = (letter >= 'a' && letter <= 'z') || (letter >= '0' && letter <= '9');
    if (is_plain || (!type.empty() && type.back() != '_')) type += is_plain ? letter : '_';
  }
  if (type.ends_with('_')) type.pop_back();
  for (const std::string_view vendor : {"nvidia_", "geforce_", "amd_"}) {
    if (type.starts_with(vendor)) type.erase(0, vendor.size());
  }
  // Slurm would take a type that starts with a digit for a count.
  return type.empty() || type[0] <= '9' ? "gpu" + type : type;
}

// A card's device file is numbered by the kernel, which need not agree with its index.
std::optional<std::uint64_t> nvidia_minor(const KernelRoots& roots, const std::string& uuid) {
  const std::string folder = roots.procfs + "/driver/nvidia/gpus";
  for (const std::string& address : list_folder(folder)) {
    const std::string text = read_file(formatted("{}/{}/information", folder, address)).value_or("");
    if (text.find(uuid) != std::string::npos) return number_after(text, "Device Minor:");
  }
  return std::nullopt;
}

std::optional<std::uint64_t> amd_minor(const KernelRoots& roots, const std::string& id) {
  const std::string folder = roots.sysfs + "/class/kfd/kfd/topology/nodes";
  std::vector<std::string> nodes = list_folder(folder);
  std::ranges::sort(nodes, {}, [](const std::string& name) { return to_integer<std::uint32_t>(name); });
  std::uint32_t place = 0;
  for (const std::string& node : nodes) {
    if (read_number(formatted("{}/{}/gpu_id", folder, node)).value_or(0) == 0) continue;
    const std::string text = read_file(formatted("{}/{}/properties", folder, node)).value_or("");
    if (id == formatted("AMD-{}", place++) ||
        id == formatted("GPU-{:016x}", number_after(text, "unique_id ").value_or(0)))
      return number_after(text, "drm_render_minor ");
  }
  return std::nullopt;
}

Result<std::vector<Card>> find_cards(const Status& status, Bytes shard_bytes) {
  constexpr std::uint64_t kFirstRenderMinor = 128;
  const KernelRoots roots = load_config(status.broker.config).value_or(Config{}).devices.roots;
  std::vector<Card> cards;
  for (const DeviceStatus& device : status.devices) {
    if (device.kind == DeviceKind::pool) continue;
    if (device.kind == DeviceKind::mig) {
      return fail(ErrorCode::no_device,
                  "GPU {} is a MIG instance, whose device files berth cannot name; describe this node with "
                  "AutoDetect=nvml",
                  device.index);
    }
    if (!device.capacity_bytes) {
      return fail(ErrorCode::no_device,
                  "GPU {} cannot be read: {}; mend that first, or its lines would be missing", device.index,
                  device.problem.value_or("it does not answer"));
    }
    const bool is_amd = device.kind == DeviceKind::amd;
    const auto minor = is_amd ? amd_minor(roots, device.id) : nvidia_minor(roots, device.id);
    cards.push_back({type_for(device.name), *device.capacity_bytes,
                     std::max<Bytes>(*device.capacity_bytes / shard_bytes, 1),
                     is_amd
                         ? formatted("/dev/dri/renderD{}", minor.value_or(kFirstRenderMinor + device.index))
                         : formatted("/dev/nvidia{}", minor.value_or(device.index)),
                     is_amd ? "amd_gpu_env" : "nvidia_gpu_env", !minor});
  }
  if (!cards.empty()) return cards;
  return fail(ErrorCode::no_device, "no GPU was found{}; run this on a node that has some",
              status.notices.empty() ? "" : formatted(" ({})", status.notices.back()));
}

// Cards of one type must be alike, since a count of shards has to mean the same on each.
void tell_sizes_apart(std::vector<Card>& cards) {
  const std::vector<Card> before = cards;
  for (Card& card : cards) {
    const auto differs = [&](const Card& other) {
      return other.type == card.type && other.shards != card.shards;
    };
    if (std::ranges::any_of(before, differs)) card.type += formatted("_{}", card.capacity / kMiB);
  }
}

std::string describe(const std::string& node, const std::vector<Card>& cards) {
  std::string text = "# For gres.conf\n";
  if (std::ranges::any_of(cards, &Card::file_is_guessed))
    text += "# The driver did not say which file is which card, so they are numbered in order. Check that.\n";
  std::map<std::string, std::vector<const Card*>> by_type;
  for (const Card& card : cards) {
    text +=
        formatted("NodeName={} Name=gpu Type={} File={} Flags={}\n", node, card.type, card.file, card.flags);
    by_type[card.type].push_back(&card);
  }
  for (const Card& card : cards)
    text += formatted("NodeName={} Name=shard Type={} File={} Count={}\n", node, card.type, card.file,
                      card.shards);
  std::vector<std::string> resources;
  std::vector<std::string> features;
  for (const auto& [type, alike] : by_type) {
    resources.push_back(
        formatted("gpu:{0}:{1},shard:{0}:{2}", type, alike.size(), alike.size() * alike[0]->shards));
    features.push_back(card_feature(type, std::ranges::min(alike, {}, &Card::capacity)->capacity));
  }
  return text +
         formatted(
             "\n# For slurm.conf, with SelectType=select/cons_tres. Join the second to the node's own line.\n"
             "GresTypes=gpu,shard\nNodeName={} Gres={} Features={}\n",
             node, join(resources, ","), join(features, ","));
}

// A tenth of the memory is left to the system, as RealMemory usually leaves it.
std::string describe_default_memory() {
  const auto memory = static_cast<Bytes>(sysconf(_SC_PHYS_PAGES)) * static_cast<Bytes>(sysconf(_SC_PAGESIZE));
  const auto cpus = static_cast<Bytes>(std::max(sysconf(_SC_NPROCESSORS_ONLN), 1L));
  return formatted(
      "\n# For slurm.conf too, unless it has a default for memory. Without one, a job takes all of its "
      "node's memory, and\n"
      "# no shards share a card. This is a CPU's share here; the node's line needs RealMemory, as `slurmd "
      "-C` prints it.\n"
      "DefMemPerCPU={}\n",
      std::max<Bytes>(memory / 10 * 9 / cpus / kMiB, 1));
}

Result<Bytes> parse_shard_size(std::string_view text) {
  auto bytes = parse_bytes(text);
  if (!bytes || *bytes >= kLeastShardBytes) return bytes;
  return fail(ErrorCode::invalid, "{} is too small for a shard; give at least 1M, like 512M", quote(text));
}

}  // namespace

Result<int> gres_command(Arguments arguments) {
  Options options(
      "slurm gres [OPTIONS]",
      "Prints this node's lines for gres.conf and slurm.conf: its GPUs and their shards, with types,\n"
      "and a feature that tells `berth submit --slurm` how much each card holds.");
  std::string node = this_node();
  Bytes shard_bytes = kDefaultShardBytes;
  options.option("node", "NAME", "what Slurm calls this node (default: the host's name)", node,
                 parse_node_name);
  options.option("shard-size", "SIZE", "the least that each shard stands for (default: 1G)", shard_bytes,
                 parse_shard_size);
  if (auto words = options.parse(arguments, 0, 0); !words) return fail(std::move(words.error()));
  auto cards = fetch_status().and_then([&](const Status& status) { return find_cards(status, shard_bytes); });
  if (!cards) return fail(std::move(cards.error()));
  tell_sizes_apart(*cards);
  return print(describe(node, *cards) + describe_default_memory()).map([] { return 0; });
}

}  // namespace berth::slurm
