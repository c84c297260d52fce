#include "devices/nvidia.hpp"

#include <algorithm>

#include "base/plain_text.hpp"
#include "base/text.hpp"
#include "devices/nvidia_reader.hpp"
#include "devices/unified.hpp"
#include "os/file.hpp"
#include "os/worker.hpp"
#include "scheduler/request.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;
using Card = NvidiaDriver::Card;

constexpr ComputeCapability kFirstWithMig{8, 0};

// All that a card's thread needs, since it may outlive the NvidiaDriver.
struct Context {
  std::shared_ptr<Nvml> nvml;
  std::shared_ptr<NvidiaFaults> faults;
  KernelRoots roots;
};

// A device that a card is: itself, or a MIG instance.
struct Part {
  DeviceInfo info;
  Nvml::Handle handle = nullptr;
  std::uint32_t gpu_instance = Nvml::kNoInstance;
};

Card failed_card(std::uint32_t index, std::string problem) {
  return {{{{.index = index, .kind = DeviceKind::nvidia}, nullptr, std::move(problem)}}, std::nullopt};
}

// An open driver keeps such a card awake, which on a laptop costs battery. Ubuntu allows every card to
// suspend, so the driver's own word on whether this one can is read too.
bool can_suspend(const KernelRoots& roots, const std::array<std::uint32_t, 3>& pci_address) {
  const std::string address =
      formatted("{:04x}:{:02x}:{:02x}.0", pci_address[0], pci_address[1], pci_address[2]);
  const auto control = read_file(formatted("{}/bus/pci/devices/{}/power/control", roots.sysfs, address));
  if (trim(control.value_or("")) != "auto") return false;
  const auto power = read_file(formatted("{}/driver/nvidia/gpus/{}/power", roots.procfs, address));
  return !power || text_after(*power, "Runtime D3 status:").value_or("").starts_with("Enabled");
}

// CUDA numbers the cards that work, in bus order. So a card has the same index there as in NVML only if NVML
// keeps that order, no card is divided, and every card before it works.
std::string why_cuda_may_renumber(const std::vector<Card>& cards, std::uint32_t index) {
  std::optional<std::array<std::uint32_t, 3>> previous_address;
  for (const Card& card : cards) {
    const DeviceInfo& first = card.devices[0].info;
    if (first.is_mig()) return formatted("GPU {} is in MIG mode", first.card.index);
    if (card.pci_address && card.pci_address < std::exchange(previous_address, card.pci_address))
      return "the driver does not list the cards in bus order";
  }
  for (std::uint32_t earlier = 0; earlier < std::min<size_t>(index, cards.size()); ++earlier) {
    if (!cards[earlier].devices[0].reader) return formatted("GPU {} is unreachable", earlier);
  }
  return "";
}

Nvml::Answer<std::vector<Part>> parts_of(const Nvml& nvml, const Part& card) {
  using Refusal = tl::unexpected<Nvml::Code>;
  if (card.info.compute_capability.value_or(kFirstWithMig) < kFirstWithMig) return std::vector{card};
  const auto divided = nvml.is_in_mig_mode(card.handle);
  if (!divided) return Refusal(divided.error());
  if (!*divided) return std::vector{card};
  const auto instances = nvml.mig_instances(card.handle);
  if (!instances) return Refusal(instances.error());
  std::vector<Part> parts;
  for (const Nvml::MigInstance& instance : *instances) {
    // The compute instances of one GPU instance share its memory, which must not be given out twice.
    if (std::ranges::count(parts, instance.gpu_instance, &Part::gpu_instance) > 0) continue;
    const auto uuid = nvml.uuid(instance.handle);
    if (!uuid) return Refusal(uuid.error());
    DeviceInfo info = card.info;
    info.id = *uuid;
    info.name = nvml.name(instance.handle).value_or(card.info.name + " MIG");
    info.kind = DeviceKind::mig;
    info.card = {card.info.id, card.info.index};
    parts.push_back({std::move(info), instance.handle, instance.gpu_instance});
  }
  return parts;
}

Card attach(const Context& context, std::uint32_t index) {
  const Nvml& nvml = *context.nvml;
  const auto handle = nvml.handle(index);
  if (!handle) return failed_card(index, Nvml::describe(handle.error()));
  const auto uuid = nvml.uuid(*handle);
  if (!uuid) return failed_card(index, Nvml::describe(uuid.error()));
  DeviceInfo info{.id = *uuid,
                  .index = index,
                  .name = nvml.name(*handle).value_or("NVIDIA GPU"),
                  .kind = DeviceKind::nvidia};
  if (const auto version = nvml.compute_capability(*handle)) info.compute_capability = *version;
  if (is_nvidia_integrated(info)) mark_as_unified(info, context.roots);
  const auto parts = parts_of(nvml, {std::move(info), *handle});
  if (!parts) return failed_card(index, Nvml::describe(parts.error()));
  if (parts->empty()) {
    return failed_card(index,
                       "it is in MIG mode with no instances; make some with nvidia-smi mig, or turn MIG off");
  }

  // Events first, so that no fault falls between them and the first reading's check of health.
  std::vector<NvidiaFaults::Part> watched;
  for (const Part& part : *parts) watched.push_back({part.info.id, part.gpu_instance});
  if (context.faults) context.faults->watch(*handle, std::move(watched));

  Card card;
  for (const Part& part : *parts) {
    NvidiaSource source{context.nvml, part.handle, part.info.id, *handle};
    if (part.info.uses_host_memory) source.unified = context.roots;
    card.devices.push_back({part.info, make_nvidia_reader(std::move(source)), {}});
  }
  if (const auto address = nvml.pci_address(*handle)) card.pci_address = *address;
  card.can_suspend = card.pci_address && can_suspend(context.roots, *card.pci_address);
  return card;
}

bool is_ready(const std::shared_future<Card>& card) { return card.wait_for(0s) == std::future_status::ready; }

}  // namespace

Result<std::vector<FoundDevice>> NvidiaDriver::list() {
  const auto count = nvml_->device_count();
  if (!count)
    return fail(ErrorCode::no_device, "the NVIDIA driver lists no GPUs: {}", Nvml::describe(count.error()));
  cards_.resize(std::min<size_t>(*count, kMaxDevices / 2));
  std::vector<std::shared_future<Card>*> started;
  for (std::uint32_t index = 0; index < cards_.size(); ++index) {
    auto& card = cards_[index];
    if (card.valid() && (!is_ready(card) || card.get().devices[0].reader)) continue;
    card =
        run_detached([context = Context{nvml_, faults_, roots_}, index] { return attach(context, index); });
    started.push_back(&card);
  }
  const auto deadline = std::chrono::steady_clock::now() + kDriverTimeout;
  for (const auto* card : started) card->wait_until(deadline);

  std::vector<Card> cards;
  cards.reserve(cards_.size());
  for (std::uint32_t index = 0; index < cards_.size(); ++index)
    cards.push_back(is_ready(cards_[index]) ? cards_[index].get()
                                            : failed_card(index, "the driver does not answer"));
  std::vector<FoundDevice> devices;
  // Instances are numbered after the cards, which keep the indices that nvidia-smi shows.
  auto next_index = static_cast<std::uint32_t>(cards.size());
  for (const Card& card : cards) {
    for (FoundDevice device : card.devices) {
      if (device.info.is_mig()) device.info.index = next_index++;
      device.info.why_not_portable = why_cuda_may_renumber(cards, device.info.index);
      device.info.index_is_portable = device.info.why_not_portable.empty();
      device.info.can_suspend = card.can_suspend;
      devices.push_back(std::move(device));
    }
  }
  std::ranges::sort(devices, {}, [](const FoundDevice& device) { return device.info.index; });
  return devices;
}

bool NvidiaDriver::is_attaching() const { return !std::ranges::all_of(cards_, is_ready); }

}  // namespace berth
