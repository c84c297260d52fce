#pragma once

#include <map>

#include "config/config.hpp"
#include "devices/finder.hpp"
#include "protocol/messages.hpp"

namespace berth {

/// The host memory that `--ram` reserves. It is never `present`, so no request is placed on it.
constexpr DeviceSlot kRamSlot = 0;

struct Device {
  DeviceInfo info;
  /// The last discovery found it. One that has gone keeps its slot, unless the table fills up.
  bool present = false;
  /// That discovery could also open it.
  bool has_reader = false;
  /// Why it is unreachable.
  std::string problem = "it has not been read yet";
  std::vector<ForeignHolder> foreign;
  /// As of the last look at its load.
  std::optional<std::uint32_t> load_percent;
  /// When that look ended.
  Time load_seen = kLongAgo;
  /// For the foreign processes that have lately worked on it: until when each counts as busy.
  std::map<pid_t, Time> busy_until;
  /// When a job last failed on it soon after its start.
  std::optional<Time> quick_failure_at;

  /// "GPU 0", "GPU 2 (MIG on GPU 1)", "pool a"
  [[nodiscard]] std::string label() const;
};

/// Names the scheduler's devices: which slot has which UUID and index, and which a request may use.
class DeviceTable {
 public:
  struct Selection {
    DeviceSet allowed;
    std::vector<DeviceSlot> preferred;
  };

  DeviceTable(Scheduler& scheduler, const Config& config);

  /// The slot of each found device, in order. Sets `changed` if requests must be matched to devices again.
  std::vector<DeviceSlot> adopt(const Discovery& found, bool& changed);
  /// For a lease that is being taken back, perhaps before any discovery.
  [[nodiscard]] Result<DeviceSlot> slot_for(const GrantedDevice& device);
  void apply_config();
  /// Host memory is read only once somebody has asked for it.
  void list_ram() { lists_ram_ = true; }

  [[nodiscard]] std::optional<DeviceSlot> slot_with_id(std::string_view id) const;
  [[nodiscard]] Result<DeviceSlot> find(std::string_view name) const;
  /// As `find`, but a card in MIG mode stands for all its instances. Never empty.
  [[nodiscard]] Result<std::vector<DeviceSlot>> find_all(std::string_view name) const;
  [[nodiscard]] Capabilities capabilities(DeviceSlot slot) const;
  [[nodiscard]] Result<Selection> select(const Acquire& request) const;
  [[nodiscard]] GrantedDevice describe(const Hold& hold) const;
  /// How many whole cards the request's CUDA_VISIBLE_DEVICES or ROCR_VISIBLE_DEVICES shows.
  [[nodiscard]] std::uint32_t count_visible_gpus(const Acquire& request) const;
  [[nodiscard]] DeviceSet with_ids(const std::vector<std::string>& ids) const;

  [[nodiscard]] DeviceSlot size() const { return static_cast<DeviceSlot>(devices_.size()); }
  [[nodiscard]] Device& operator[](DeviceSlot slot) { return devices_.at(slot); }
  [[nodiscard]] const Device& operator[](DeviceSlot slot) const { return devices_.at(slot); }
  /// Present, or still holding leases.
  [[nodiscard]] bool is_listed(DeviceSlot slot) const;
  [[nodiscard]] const std::optional<Error>& gpu_problem() const { return gpu_problem_; }

 private:
  [[nodiscard]] DeviceSlot slot_of_failed(const DeviceInfo& info, const Discovery& found);
  DeviceSlot add(DeviceInfo info);
  DeviceSlot add_found(DeviceInfo info, const Discovery& found);
  [[nodiscard]] DevicePolicy policy_for(const DeviceInfo& info) const;

  template <typename Test>
  [[nodiscard]] DeviceSet present_where(const Test& test) const;
  [[nodiscard]] std::vector<DeviceSlot> visible_to_rocm(std::string_view list,
                                                        const std::vector<DeviceSlot>& among) const;
  [[nodiscard]] DeviceSet visible_to_cuda(std::string_view list) const;
  [[nodiscard]] Result<> keep_required(const Acquire& request, DeviceSet& allowed) const;
  [[nodiscard]] Result<> keep_visible(const Acquire& request, DeviceSet& allowed) const;
  [[nodiscard]] Result<> keep_combinable(const Acquire& request, Selection& selection) const;

  Scheduler& scheduler_;
  const Config& config_;
  std::vector<Device> devices_;
  std::optional<Error> gpu_problem_;
  bool lists_ram_ = false;
};

}  // namespace berth
