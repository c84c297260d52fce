#include "job/job_environment.hpp"

#include <algorithm>
#include <cmath>

#include "base/text.hpp"
#include "cap/ledger_layout.hpp"
#include "client/lease_variables.hpp"

namespace berth {
namespace {

// With more than this share of a card in its pool, JAX can fail to start cuDNN and cuBLAS.
constexpr double kMostForJax = 0.9;

// Rounded down: a fraction must never come to more than the lease.
std::string fraction(double value) { return formatted("{}", std::max(std::floor(value * 1e4), 1.0) / 1e4); }

// Every fraction is one of the real GPU, so that it is still right for a process that misses its cap.
double smallest_fraction(const LeaseRecord& lease, Bytes at_least, Bytes kept_back) {
  double smallest = 1;
  for (const GrantedDevice& device : lease.devices) {
    smallest = std::min(smallest, static_cast<double>(less(std::max(device.bytes, at_least), kept_back)) /
                                      static_cast<double>(std::max<Bytes>(device.total_bytes, 1)));
  }
  return smallest;
}

bool is_set_by_user(const Environment& current, std::string_view name) {
  const auto value = current.get(name);
  if (!value) return false;
  const std::string caps = current.get(kOwnCaps).value_or("");
  return std::ranges::count(split(caps, ' '), formatted("{}={}", name, *value)) == 0;
}

// They were meant for the enclosing job's lease.
void drop_inherited_limits(Variables& variables, const Environment& current) {
  const auto caps = current.get(kOwnCaps);
  if (!caps) return;
  for (const std::string_view cap : split(*caps, ' ')) {
    const std::string name(cap.substr(0, cap.find('=')));
    if (!is_set_by_user(current, name)) variables.push_back({name, std::nullopt});
  }
  variables.push_back({kOwnCaps, std::nullopt});
}

void add_framework_limits(Variables& variables, const Environment& current, const LeaseRecord& lease,
                          bool is_strict) {
  drop_inherited_limits(variables, current);
  // With a whole GPU, a framework behaves as it does without berth.
  const bool is_inside_whole_gpu = current.get("BERTH_VRAM_BYTES") && !current.get(kOwnCaps);
  if (lease.terms.size == Size() && (lease.parent == 0 || is_inside_whole_gpu)) return;
  // The frameworks' limits cover their own pools, not the CUDA context beside them.
  const Bytes most = std::max(lease.bytes_on_each(), is_strict ? lease.extras.max_bytes : 0);
  const Bytes context = cap::context_allowance(most);
  std::vector<std::string> caps;
  const auto add = [&](const char* name, const std::string& value) {
    if (is_set_by_user(current, name)) return;
    variables.push_back({name, value});
    caps.push_back(formatted("{}={}", name, value));
  };
  // JAX raises an error if both of its names are set. Every version reads this one, and scripts overwrite it.
  if (!is_set_by_user(current, "XLA_CLIENT_MEM_FRACTION"))
    add("XLA_PYTHON_CLIENT_MEM_FRACTION",
        fraction(std::min(smallest_fraction(lease, most, context), kMostForJax)));
  // A lease under a strict cap may grow, and should do so only as far as JAX really needs.
  if (is_strict) add("XLA_PYTHON_CLIENT_PREALLOCATE", "false");
  add("CUPY_GPU_MEMORY_LIMIT", std::to_string(most - context));
  if (!caps.empty()) variables.push_back({kOwnCaps, join(caps, " ")});
}

void put_cap_first(Variables& variables, const Environment& current, const JobsCap& cap) {
  variables.push_back(current.with_first("LD_LIBRARY_PATH", cap.folder + kCapSearchFolder));
  if (!cap.is_strict) return;
  variables.push_back({kCapFolderVariable, cap.folder});
  variables.push_back(
      {kCapBytesVariable, cap.shown_total ? std::optional(std::to_string(*cap.shown_total)) : std::nullopt});
}

// Empty where CUDA is sure to give the job's cards the indices that the broker knows them by.
std::optional<std::string> why_indices_may_mislead(const Granted& granted) {
  for (const GrantedDevice& device : granted.lease.devices) {
    if (device.kind != DeviceKind::nvidia || device.index_is_portable) continue;
    return device.why_not_portable.empty() ? "not every card is in order" : device.why_not_portable;
  }
  if (granted.mount_namespace == mount_namespace()) return std::nullopt;
  return "this job and the broker may see different cards, as in a container";
}

// CUDA has no index for a MIG instance, and no UUID for a Jetson's GPU.
std::optional<VisibleAs> only_way_to_name(const GrantedDevice& device) {
  if (device.kind == DeviceKind::mig) return VisibleAs::uuid;
  if (!device.id.starts_with("GPU-")) return VisibleAs::index;
  return std::nullopt;
}

void show_nvidia_devices(Variables& variables, const Granted& granted, VisibleAs visible_as) {
  std::vector<std::string> indices;
  std::vector<std::string> uuids;
  for (const GrantedDevice& device : granted.lease.devices) {
    if (!is_nvidia(device.kind)) continue;
    visible_as = only_way_to_name(device).value_or(visible_as);
    indices.push_back(std::to_string(device.index));
    uuids.push_back(device.id);
  }
  if (uuids.empty()) return;
  if (visible_as == VisibleAs::automatic)
    visible_as = why_indices_may_mislead(granted) ? VisibleAs::uuid : VisibleAs::index;
  variables.push_back({"CUDA_VISIBLE_DEVICES", join(visible_as == VisibleAs::index ? indices : uuids, ",")});
  variables.push_back({"CUDA_DEVICE_ORDER", "PCI_BUS_ID"});
}

void show_amd_devices(Variables& variables, const Granted& granted, VisibleAs visible_as) {
  // The id of a card that has no UUID: this, and then its index in ROCm.
  constexpr std::string_view kNumbered = "AMD-";
  const bool by_index = visible_as == VisibleAs::index ||
                        (visible_as == VisibleAs::automatic && granted.mount_namespace == mount_namespace());
  std::vector<std::string> names;
  for (const GrantedDevice& device : granted.lease.devices) {
    if (device.kind != DeviceKind::amd) continue;
    if (device.id.starts_with(kNumbered)) {
      names.push_back(device.id.substr(kNumbered.size()));
    } else {
      names.push_back(by_index && device.index_is_portable ? std::to_string(device.index) : device.id);
    }
  }
  variables.push_back({"ROCR_VISIBLE_DEVICES", join(names, ",")});
  // HIP applies these two to what ROCR_VISIBLE_DEVICES leaves. Ray raises an error if the first is unset.
  std::vector<std::string> places;
  while (places.size() < names.size()) places.push_back(std::to_string(places.size()));
  variables.push_back({"HIP_VISIBLE_DEVICES", join(places, ",")});
  variables.push_back({"CUDA_VISIBLE_DEVICES", std::nullopt});
}

}  // namespace

Variables lease_variables(const Environment& current, const Granted& granted, VisibleAs visible_as,
                          const std::optional<JobsCap>& cap) {
  const LeaseRecord& lease = granted.lease;
  if (lease.devices.empty()) {
    Variables no_gpus{{"CUDA_VISIBLE_DEVICES", ""}, {"ROCR_VISIBLE_DEVICES", ""}};
    record_users_device_lists(no_gpus, current);
    return no_gpus;
  }
  const bool is_strict = cap && cap->is_strict;
  // vLLM starts only if its fraction is free after its context has been made.
  const Bytes kept_back =
      is_strict && !lease.is_whole_gpu() ? cap::context_allowance(lease.bytes_on_each()) : 0;
  std::vector<std::string> ids;
  ids.reserve(lease.devices.size());
  for (const GrantedDevice& device : lease.devices) ids.push_back(device.id);
  Variables variables{{"BERTH_LEASE", format_lease_id(lease.id)},
                      {"BERTH_DEVICES", join(ids, ",")},
                      {"BERTH_VRAM_BYTES", std::to_string(lease.bytes_on_each())},
                      {"BERTH_VRAM_FRACTION", fraction(smallest_fraction(lease, 0, kept_back))}};
  show_nvidia_devices(variables, granted, visible_as);
  if (std::ranges::count(lease.devices, DeviceKind::amd, &GrantedDevice::kind) > 0)
    show_amd_devices(variables, granted, visible_as);
  record_users_device_lists(variables, current);
  if (std::ranges::any_of(lease.devices,
                          [](const GrantedDevice& device) { return device.kind != DeviceKind::pool; })) {
    add_framework_limits(variables, current, lease, is_strict);
  }
  if (cap) put_cap_first(variables, current, *cap);
  return variables;
}

std::optional<std::string> why_uuids(const Granted& granted, VisibleAs visible_as) {
  const bool has_choice = std::ranges::any_of(granted.lease.devices, [](const GrantedDevice& device) {
    return device.kind == DeviceKind::nvidia && !only_way_to_name(device);
  });
  return has_choice && visible_as == VisibleAs::automatic ? why_indices_may_mislead(granted) : std::nullopt;
}

}  // namespace berth
