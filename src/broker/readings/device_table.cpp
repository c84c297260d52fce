#include "broker/readings/device_table.hpp"

#include <algorithm>
#include <functional>
#include <map>

#include "base/text.hpp"

namespace berth {
namespace {

// No pool can have this name.
constexpr const char* kRamName = "host memory";

std::string summary(const Device& device, const Capabilities& offered) {
  std::vector<std::string> facts{"vendor=" + offered.vendor};
  if (!device.info.is_pool()) facts.push_back("model=" + offered.model);
  if (const auto& version = offered.compute_capability)
    facts.push_back(formatted("cc={}.{}", version->first, version->second));
  for (const std::string& label : offered.labels) facts.push_back("label=" + printable(label));
  return formatted("{} has {}", device.label(), join(facts, ", "));
}

// Leaves out the last resorts, unless there is nothing else.
void avoid(DeviceSet& allowed, const DeviceSet& last_resorts) {
  if ((allowed & ~last_resorts).any()) allowed &= ~last_resorts;
}

DeviceSet set_of(const std::vector<DeviceSlot>& slots) {
  DeviceSet set;
  for (const DeviceSlot slot : slots) {
    if (slot < kMaxDevices) set.set(slot);
  }
  return set;
}

Failure hidden_by(std::string_view variable, std::string_view value) {
  return fail(ErrorCode::no_device,
              "{}={} hides every GPU that was asked for; unset it, or choose among those it lists", variable,
              quote(value));
}

}  // namespace

DeviceTable::DeviceTable(Scheduler& scheduler, const Config& config)
    : scheduler_(scheduler), config_(config) {
  scheduler_.set_ram_device(add({.id = kRamName, .name = kRamName, .kind = DeviceKind::pool}));
}

std::string Device::label() const {
  if (info.id == kRamName) return info.id;
  if (!info.card.id.empty()) return formatted("GPU {} (MIG on GPU {})", info.index, info.card.index);
  return label_of(info);
}

// A pool's size is its capacity, and whatever the host cannot spare of it is background use.
DevicePolicy DeviceTable::policy_for(const DeviceInfo& info) const {
  if (info.id == kRamName) return {.idle_foreign = kMaxBytes};
  if (info.is_pool()) return {.idle_foreign = kMaxBytes, .max_jobs = config_.gpu.max_jobs};
  DevicePolicy policy = config_.gpu;
  if (!config_.sets_capacity_fraction) policy.capacity_fraction *= info.default_capacity_fraction;
  // The host's own use never ends, so a whole GPU is what that leaves.
  if (info.uses_host_memory) policy.idle_foreign = kMaxBytes;
  return policy;
}

void DeviceTable::apply_config() {
  for (DeviceSlot slot = 0; slot < size(); ++slot) {
    scheduler_.describe_device(slot, devices_[slot].label(), policy_for(devices_[slot].info));
  }
}

DeviceSlot DeviceTable::add(DeviceInfo info) {
  const Device& device = devices_.emplace_back(Device{std::move(info)});
  return scheduler_.add_device(Ledger(device.label(), policy_for(device.info)));
}

// Each time that cards are divided anew there are new UUIDs, so a broker that lives long can run out of
// slots.
DeviceSlot DeviceTable::add_found(DeviceInfo info, const Discovery& found) {
  for (DeviceSlot slot = 0; size() == kMaxDevices && slot < size(); ++slot) {
    Device& old = devices_[slot];
    const auto is_it = [&](const FoundDevice& device) { return device.info.id == old.info.id; };
    if (!old.info.is_mig() || is_listed(slot) || std::ranges::any_of(found.devices, is_it)) continue;
    old = Device{std::move(info)};
    return slot;
  }
  return add(std::move(info));
}

std::optional<DeviceSlot> DeviceTable::slot_with_id(std::string_view id) const {
  for (DeviceSlot slot = 0; slot < size(); ++slot) {
    if (devices_[slot].info.id == id) return slot;
  }
  return std::nullopt;
}

// A card that cannot say its UUID is the one last seen at its index, unless that one has turned up elsewhere.
DeviceSlot DeviceTable::slot_of_failed(const DeviceInfo& info, const Discovery& found) {
  for (DeviceSlot slot = size(); slot-- > 0;) {
    const DeviceInfo& known = devices_[slot].info;
    const auto is_it = [&](const FoundDevice& device) { return device.info.id == known.id; };
    if (known.kind == info.kind && known.index == info.index && std::ranges::none_of(found.devices, is_it))
      return slot;
  }
  DeviceInfo unknown = info;
  unknown.id = formatted("{}:{}", to_string(info.kind), info.index);
  unknown.name = "unknown GPU";
  return add_found(std::move(unknown), found);
}

std::vector<DeviceSlot> DeviceTable::adopt(const Discovery& found, bool& changed) {
  gpu_problem_ = found.gpu_problem;
  DeviceSet present;
  std::vector<DeviceSlot> slots;
  for (const FoundDevice& device : found.devices) {
    std::optional<DeviceSlot> slot =
        device.reader ? slot_with_id(device.info.id) : slot_of_failed(device.info, found);
    if (!slot) slot = add_found(device.info, found);
    if (device.reader && devices_[*slot].info != device.info) {
      devices_[*slot].info = device.info;
      changed = true;
    }
    devices_[*slot].has_reader = device.reader != nullptr;
    present.set(*slot);
    slots.push_back(*slot);
  }
  for (DeviceSlot slot = 0; slot < size(); ++slot) {
    if (std::exchange(devices_[slot].present, present[slot]) != present[slot]) changed = true;
    if (!present[slot]) devices_[slot].has_reader = false;
  }
  if (changed) apply_config();
  return slots;
}

Result<DeviceSlot> DeviceTable::slot_for(const GrantedDevice& device) {
  if (const auto slot = slot_with_id(device.id); slot && slot != kRamSlot) return *slot;
  // Room must remain for all that a discovery can find.
  if (size() >= kMaxDevices / 4 || device.id == kRamName)
    return fail(ErrorCode::no_device, "there is no device {}", quote(device.id));
  return add({device.id, device.index, device.id, device.kind});
}

bool DeviceTable::is_listed(DeviceSlot slot) const {
  return (slot == kRamSlot && lists_ram_) || devices_[slot].present ||
         !scheduler_.ledgers()[slot].accounts().empty();
}

Result<std::vector<DeviceSlot>> DeviceTable::find_all(std::string_view name) const {
  const auto index = to_integer<std::uint32_t>(name);
  // While the GPUs cannot be listed, nobody knows what an index means.
  const auto is_index = [&](std::uint32_t candidate) { return index == candidate && !gpu_problem_; };
  const std::string lower = lowercase(name);
  const auto starts = [&](const std::string& id) {
    return lower.size() > 4 && lowercase(id).starts_with(lower);
  };
  std::vector<DeviceSlot> instances;
  std::map<std::string, std::vector<DeviceSlot>> by_prefix;
  std::vector<std::string> choices;
  for (DeviceSlot slot = 0; slot < size(); ++slot) {
    const DeviceInfo& info = devices_[slot].info;
    if (!devices_[slot].present) continue;
    if (info.id == name || is_index(info.index)) return std::vector{slot};
    if (info.is_mig() && is_index(info.card.index)) instances.push_back(slot);
    if (info.is_mig() && starts(info.card.id)) by_prefix[info.card.id].push_back(slot);
    if (!info.is_pool() && starts(info.id)) by_prefix[info.id].push_back(slot);
    choices.push_back(info.is_pool() ? info.id : std::to_string(info.index));
  }
  if (!instances.empty()) return instances;
  if (by_prefix.size() == 1) return by_prefix.begin()->second;
  if (!by_prefix.empty())
    return fail(ErrorCode::no_device, "{} is the start of several UUIDs; give more of it", quote(name));
  if (gpu_problem_) return fail(*gpu_problem_);
  return fail(ErrorCode::no_device, "there is no device {}; use a UUID or one of: {}", quote(name),
              join(choices, ", "));
}

Result<DeviceSlot> DeviceTable::find(std::string_view name) const {
  const auto slots = find_all(name);
  if (!slots) return fail(slots.error());
  if (slots->size() == 1) return slots->front();
  std::vector<std::string> choices;
  for (const DeviceSlot slot : *slots) choices.push_back(std::to_string(devices_[slot].info.index));
  return fail(ErrorCode::no_device, "{} is a card in MIG mode; name one of its instances: {}", quote(name),
              join(choices, ", "));
}

Capabilities DeviceTable::capabilities(DeviceSlot slot) const {
  const DeviceInfo& info = devices_.at(slot).info;
  Capabilities offered{std::string(vendor_of(info.kind)), info.name, info.compute_capability};
  for (const DeviceLabels& entry : config_.labels) {
    const auto slots = find_all(entry.device);
    if (slots && std::ranges::count(*slots, slot) > 0)
      offered.labels.insert(offered.labels.end(), entry.labels.begin(), entry.labels.end());
  }
  return offered;
}

template <typename Test>
DeviceSet DeviceTable::present_where(const Test& test) const {
  DeviceSet found;
  for (DeviceSlot slot = 0; slot < size(); ++slot)
    found[slot] = devices_[slot].present && std::invoke(test, devices_[slot].info);
  return found;
}

// As CUDA reads it: the first entry that names no card ends the list.
DeviceSet DeviceTable::visible_to_cuda(std::string_view list) const {
  DeviceSet visible;
  for (const std::string_view entry : split(list, ',')) {
    const auto slots = find_all(trim(entry));
    if (!slots || !is_nvidia(devices_[slots->front()].info.kind)) break;
    for (const DeviceSlot slot : *slots) visible.set(slot);
  }
  return visible;
}

// Likewise, but an index is a place in `among`, where kMaxDevices stands for a GPU that berth does not list.
std::vector<DeviceSlot> DeviceTable::visible_to_rocm(std::string_view list,
                                                     const std::vector<DeviceSlot>& among) const {
  std::vector<DeviceSlot> visible;
  for (const std::string_view entry : split(list, ',')) {
    if (const auto index = to_integer<std::uint32_t>(trim(entry))) {
      if (*index >= among.size()) break;
      visible.push_back(among[*index]);
    } else {
      const auto slot = find(trim(entry));
      if (!slot || std::ranges::count(among, *slot) == 0) break;
      visible.push_back(*slot);
    }
  }
  return visible;
}

Result<> DeviceTable::keep_visible(const Acquire& request, DeviceSet& allowed) const {
  if (!request.rocr_visible_devices && !request.cuda_visible_devices) return {};
  const DeviceSet amd = present_where([](const DeviceInfo& info) { return info.kind == DeviceKind::amd; });
  const DeviceSet pools = present_where(&DeviceInfo::is_pool);
  std::vector<DeviceSlot> rocm;
  for (DeviceSlot slot = 0; slot < size(); ++slot) {
    if (!amd[slot]) continue;
    const size_t index = devices_[slot].info.rocm_index;
    rocm.resize(std::max(rocm.size(), index + 1), kMaxDevices);
    rocm[index] = slot;
  }
  if (request.rocr_visible_devices) {
    rocm = visible_to_rocm(*request.rocr_visible_devices, rocm);
    allowed &= ~amd | set_of(rocm);
    if (allowed.none()) return hidden_by("ROCR_VISIBLE_DEVICES", *request.rocr_visible_devices);
  }
  if (const auto& list = request.cuda_visible_devices) {
    // HIP obeys it too, but beside an NVIDIA card it was surely meant for that.
    const bool has_nvidia = present_where([](const DeviceInfo& info) { return is_nvidia(info.kind); }).any();
    allowed &= pools | (has_nvidia ? visible_to_cuda(*list) : set_of(visible_to_rocm(*list, rocm)));
    if (allowed.none()) return hidden_by("CUDA_VISIBLE_DEVICES", *list);
  }
  return {};
}

Result<> DeviceTable::keep_required(const Acquire& request, DeviceSet& allowed) const {
  constexpr size_t kMaxShown = 8;
  if (request.require.empty()) return {};
  std::vector<Requirement> requirements;
  for (const std::string& text : request.require) {
    auto requirement = Requirement::parse(text);
    if (!requirement) return fail(requirement.error());
    requirements.push_back(std::move(*requirement));
  }
  std::vector<std::string> others;
  for (DeviceSlot slot = 0; slot < size(); ++slot) {
    if (!allowed[slot]) continue;
    const Capabilities offered = capabilities(slot);
    allowed[slot] =
        std::ranges::all_of(requirements, [&](const Requirement& one) { return one.is_met_by(offered); });
    if (!allowed[slot]) others.push_back(summary(devices_[slot], offered));
  }
  if (allowed.any()) return {};
  if (gpu_problem_ && request.devices.empty()) return fail(*gpu_problem_);
  if (const size_t more = less(others.size(), kMaxShown); more > 0) {
    others.resize(kMaxShown);
    others.push_back(formatted("there are {} more", more));
  }
  return fail(ErrorCode::no_device, "no device{} meets {}: {}; ask for less, or label a device in the config",
              request.devices.empty() ? "" : " that was named", quote(join(request.require, ",")),
              join(others, "; "));
}

// One process can use neither several MIG instances nor two vendors' runtimes.
Result<> DeviceTable::keep_combinable(const Acquire& request, Selection& selection) const {
  DeviceSet& allowed = selection.allowed;
  const DeviceSet instances = allowed & present_where(&DeviceInfo::is_mig);
  allowed &= ~instances;
  const DeviceSet amd =
      allowed & present_where([](const DeviceInfo& info) { return info.kind == DeviceKind::amd; });
  const DeviceSet nvidia =
      allowed & present_where([](const DeviceInfo& info) { return is_nvidia(info.kind); });
  // Inside a lease, the vendor was chosen when that was granted.
  const bool is_mixed = amd.any() && nvidia.any() && request.parent == 0;
  if (is_mixed) {
    const bool either_will_do = std::min(amd.count(), nvidia.count()) >= request.gpus;
    const bool take_amd = either_will_do && !selection.preferred.empty() ? amd[selection.preferred[0]]
                                                                         : amd.count() > nvidia.count();
    allowed &= ~(take_amd ? nvidia : amd);
  }
  if (allowed.count() >= request.gpus || (!is_mixed && instances.none())) return {};
  return fail(ErrorCode::never_fits, "{} GPUs were asked for, but {}, which leaves {}; ask for fewer",
              request.gpus, is_mixed ? "one lease cannot mix vendors" : "MIG instances cannot be combined",
              allowed.count());
}

Result<DeviceTable::Selection> DeviceTable::select(const Acquire& request) const {
  Selection selection;
  DeviceSet& allowed = selection.allowed;
  for (const std::string& name : request.devices) {
    const auto slots = find_all(name);
    if (!slots) return fail(slots.error());
    for (const DeviceSlot slot : *slots) {
      if (!allowed[slot]) selection.preferred.push_back(slot);
      allowed.set(slot);
    }
  }
  const bool is_open_choice = request.devices.empty() && request.parent == 0;
  if (is_open_choice && gpu_problem_ && request.require.empty()) return fail(*gpu_problem_);
  if (request.devices.empty()) allowed = present_where([](const DeviceInfo&) { return true; });
  if (auto kept = keep_required(request, allowed); !kept) return fail(std::move(kept.error()));
  // Pools stand in for GPUs only where there are none: not where they are merely hidden.
  if (is_open_choice) avoid(allowed, present_where(&DeviceInfo::is_pool));
  if (auto kept = keep_visible(request, allowed); !kept) return fail(std::move(kept.error()));
  if (is_open_choice) avoid(allowed, present_where(&DeviceInfo::is_integrated));
  if (request.gpus > 1) {
    if (auto kept = keep_combinable(request, selection); !kept) return fail(std::move(kept.error()));
  }
  std::erase_if(selection.preferred, [&](DeviceSlot slot) { return !allowed[slot]; });
  return selection;
}

GrantedDevice DeviceTable::describe(const Hold& hold) const {
  const DeviceInfo& info = devices_[hold.device].info;
  GrantedDevice granted{info.id,
                        info.index,
                        info.kind,
                        hold.bytes,
                        scheduler_.ledgers()[hold.device].total(),
                        info.index_is_portable,
                        info.why_not_portable};
  // The runtime may skip a card that has failed, and then numbers those after it differently.
  for (DeviceSlot slot = 0; granted.index_is_portable && slot < size(); ++slot) {
    const Device& other = devices_[slot];
    const Ledger& ledger = scheduler_.ledgers()[slot];
    if (!other.present || other.info.kind != info.kind || other.info.index >= info.index) continue;
    if (!ledger.has_failed() && !ledger.health().fence) continue;
    granted.index_is_portable = false;
    granted.why_not_portable =
        formatted("{} is {}", other.label(), ledger.health().fence ? "fenced" : "unreachable");
  }
  return granted;
}

std::uint32_t DeviceTable::count_visible_gpus(const Acquire& request) const {
  DeviceSet visible = present_where([](const DeviceInfo& info) { return !info.is_pool() && !info.is_mig(); });
  if (!keep_visible(request, visible)) return 0;
  // Each of the two variables limits only its own vendor's cards.
  const DeviceSet amd = present_where([](const DeviceInfo& info) { return info.kind == DeviceKind::amd; });
  if (!request.cuda_visible_devices) visible &= amd;
  return static_cast<std::uint32_t>(visible.count());
}

DeviceSet DeviceTable::with_ids(const std::vector<std::string>& ids) const {
  return present_where([&](const DeviceInfo& info) { return std::ranges::count(ids, info.id) > 0; });
}

}  // namespace berth
