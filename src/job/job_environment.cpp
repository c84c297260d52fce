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

// What the process may use of each device, and how large the devices look to it.
class Allowance {
 public:
  Allowance(const Environment& current, const LeaseRecord& lease, bool is_capped)
      : lease_(lease),
        ceiling_(is_capped ? lease.extras.max_bytes : 0),
        shown_(to_integer<Bytes>(current.get(kCapBytesVariable).value_or(""))) {
    if (is_capped && !lease.is_whole_gpu())
      shown_ = std::min(shown_.value_or(kMaxBytes), cap::shown_total(bytes()));
  }

  [[nodiscard]] Bytes bytes() const { return std::max(lease_.bytes_on_each(), ceiling_); }
  /// Empty unless a cap shows the devices smaller than they are.
  [[nodiscard]] std::optional<Bytes> shown() const { return shown_; }

  // Frameworks take a fraction of the total that they see, so under a cap it must be a fraction of that.
  [[nodiscard]] double smallest_fraction(Bytes kept_back) const {
    double smallest = 1;
    for (const GrantedDevice& device : lease_.devices) {
      const auto total =
          static_cast<double>(std::max<Bytes>(std::min(device.total_bytes, shown_.value_or(kMaxBytes)), 1));
      smallest =
          std::min(smallest, static_cast<double>(less(std::max(device.bytes, ceiling_), kept_back)) / total);
    }
    return smallest;
  }

 private:
  const LeaseRecord& lease_;
  Bytes ceiling_;
  std::optional<Bytes> shown_;
};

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
                          const Allowance& allowance) {
  drop_inherited_limits(variables, current);
  // With a whole GPU, a framework behaves as it does without berth.
  const bool is_inside_whole_gpu = current.get("BERTH_VRAM_BYTES") && !current.get(kOwnCaps);
  if (lease.terms.size == Size() && (lease.parent == 0 || is_inside_whole_gpu)) return;
  // The frameworks' limits cover their own pools, not the CUDA context beside them.
  const Bytes context = cap::context_estimate(allowance.bytes());
  std::vector<std::string> caps;
  const auto add = [&](const char* name, const std::string& value) {
    if (is_set_by_user(current, name)) return;
    variables.push_back({name, value});
    caps.push_back(formatted("{}={}", name, value));
  };
  // JAX raises an error if both of its names are set. Every version reads this one, and scripts overwrite it.
  if (!is_set_by_user(current, "XLA_CLIENT_MEM_FRACTION"))
    add("XLA_PYTHON_CLIENT_MEM_FRACTION",
        fraction(std::min(allowance.smallest_fraction(context), kMostForJax)));
  // If JAX were to miss the cap, it would take that fraction of the real card at once.
  if (allowance.shown()) add("XLA_PYTHON_CLIENT_PREALLOCATE", "false");
  add("CUPY_GPU_MEMORY_LIMIT", std::to_string(allowance.bytes() - context));
  if (!caps.empty()) variables.push_back({kOwnCaps, join(caps, " ")});
}

// The loader replaces $PLATFORM and the linker does not. A program that was linked against the cap's library,
// as one may be that is built during the job, would not link or would not run afterwards.
void put_cap_first(Variables& variables, const Environment& current, const std::string& folder,
                   const Allowance& allowance) {
  const std::string rest = current.get("LD_LIBRARY_PATH").value_or("");
  variables.push_back(
      {"LD_LIBRARY_PATH", formatted("{}/$PLATFORM{}{}", folder, rest.empty() ? "" : ":", rest)});
  variables.push_back({kCapFolderVariable, folder});
  if (allowance.shown()) variables.push_back({kCapBytesVariable, std::to_string(*allowance.shown())});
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
                          const std::optional<std::string>& cap_folder) {
  const LeaseRecord& lease = granted.lease;
  if (lease.devices.empty()) return {{"CUDA_VISIBLE_DEVICES", ""}, {"ROCR_VISIBLE_DEVICES", ""}};
  const Allowance allowance(current, lease, cap_folder.has_value());
  std::vector<std::string> ids;
  for (const GrantedDevice& device : lease.devices) ids.push_back(device.id);
  Variables variables{{"BERTH_LEASE", format_lease_id(lease.id)},
                      {"BERTH_DEVICES", join(ids, ",")},
                      {"BERTH_VRAM_BYTES", std::to_string(lease.bytes_on_each())},
                      {"BERTH_VRAM_FRACTION", fraction(allowance.smallest_fraction(0))}};
  show_nvidia_devices(variables, granted, visible_as);
  if (std::ranges::count(lease.devices, DeviceKind::amd, &GrantedDevice::kind) > 0)
    show_amd_devices(variables, granted, visible_as);
  if (std::ranges::any_of(lease.devices,
                          [](const GrantedDevice& device) { return device.kind != DeviceKind::pool; })) {
    add_framework_limits(variables, current, lease, allowance);
  }
  if (cap_folder) put_cap_first(variables, current, *cap_folder, allowance);
  return variables;
}

std::optional<std::string> why_uuids(const Granted& granted, VisibleAs visible_as) {
  const bool has_choice = std::ranges::any_of(granted.lease.devices, [](const GrantedDevice& device) {
    return device.kind == DeviceKind::nvidia && !only_way_to_name(device);
  });
  return has_choice && visible_as == VisibleAs::automatic ? why_indices_may_mislead(granted) : std::nullopt;
}

}  // namespace berth
