#include "programs/replay/history.hpp"

#include <algorithm>

#include "client/broker_session.hpp"

namespace berth::replay {
namespace {

// The history has bytes, not what was typed. A whole GPU is its capacity less background use, and must stay a
// whole GPU on cards of another size.
bool had_whole_gpu(const EndedLease& lease, const DeviceStatus& device) {
  return lease.exclusive && device.capacity_bytes && lease.bytes >= *device.capacity_bytes / 4 * 3;
}

Job to_job(const EndedLease& lease, bool is_whole) {
  using std::chrono::milliseconds;
  return {.arrival = milliseconds(lease.arrived_ms),
          .duration = milliseconds(std::max<std::int64_t>(0, lease.ended_ms - lease.started_ms)),
          .terms = {.uid = lease.uid,
                    .size = is_whole ? Size() : Size::of_bytes(lease.bytes),
                    .exclusive = lease.exclusive,
                    .time_limit = lease.time_limit},
          .gpus = static_cast<std::uint32_t>(lease.devices.size()),
          .priority = lease.priority,
          .name = lease.name};
}

}  // namespace

Result<History> to_history(const std::vector<EndedLease>& leases, const std::vector<DeviceStatus>& devices) {
  const auto is_pool = [](const DeviceStatus& device) { return device.kind == DeviceKind::pool; };
  const bool has_gpus = !std::ranges::all_of(devices, is_pool);
  History history;
  std::vector<std::string>& notes = history.workload.notes;
  for (const DeviceStatus& device : devices) {
    if (has_gpus && is_pool(device)) continue;
    if (device.capacity_bytes.value_or(0) > 0) {
      history.cards.push_back(*device.capacity_bytes);
    } else {
      notes.push_back(formatted("left out device {}, whose capacity is unknown", device.index));
    }
  }

  std::vector<const EndedLease*> by_id;
  by_id.reserve(leases.size());
  for (const EndedLease& lease : leases) by_id.push_back(&lease);
  // Ids keep the order of those that arrived in the same millisecond.
  std::ranges::sort(by_id, {}, &EndedLease::id);
  size_t on_pools = 0;
  for (const EndedLease* lease : by_id) {
    if (lease->devices.empty() || lease->bytes == 0) continue;
    const auto device = std::ranges::find(devices, lease->devices[0], &DeviceStatus::id);
    const bool is_known = device != devices.end();
    if (has_gpus && is_known && is_pool(*device)) {
      ++on_pools;
    } else {
      history.workload.jobs.push_back(to_job(*lease, is_known && had_whole_gpu(*lease, *device)));
    }
  }
  if (history.workload.jobs.empty()) {
    return fail(ErrorCode::not_found, "no lease has ended{} yet; run some jobs first, or replay a file",
                on_pools > 0 ? " on a GPU" : "");
  }
  if (on_pools > 0)
    notes.push_back(formatted("left out the leases on pools, {} of {}", on_pools, leases.size()));
  put_in_order(history.workload.jobs);
  return history;
}

Result<History> fetch_history() {
  const auto ended = ask_broker<HistoryReply>(GetHistory{});
  if (!ended) return fail(ended.error());
  return fetch_status().and_then([&](const Status& now) { return to_history(ended->leases, now.devices); });
}

}  // namespace berth::replay
