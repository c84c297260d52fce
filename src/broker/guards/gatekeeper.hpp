#pragma once

#include <deque>

#include "broker/guards/event_bus.hpp"
#include "broker/sampling/monitor.hpp"
#include "broker/waiting/waiting_room.hpp"
#include "protocol/probe_process.hpp"

namespace berth {

/// Drives the tenancy gate: runs its probe, takes berth's own jobs out of each sample, and tells the
/// scheduler.
class Gatekeeper {
 public:
  Gatekeeper(EventLoop& loop, const Config& config, const DeviceTable& devices, LeaseTable& leases,
             Monitor& monitor, WaitingRoom& room, EventBus& events, GateSwitch by_hand)
      : loop_(loop),
        config_(config),
        devices_(devices),
        leases_(leases),
        monitor_(monitor),
        room_(room),
        events_(events),
        by_hand_(by_hand) {}

  /// Before anything is granted.
  void advance(Time now);
  [[nodiscard]] Time next_deadline() const;
  void on_reading(DeviceSlot slot, const Snapshot& snapshot, Time now);
  /// Ends the probe.
  void close() { probe_.reset(); }

  /// While any client feeds it, the broker's own probe is not run.
  [[nodiscard]] Result<FeedAccepted> start_feed(ClientId client);
  void on_feed(ClientId client, const Feed& feed, Time now);
  void on_client_closed(ClientId client) { feeders_.erase(client); }

  [[nodiscard]] GateReport report(Time now) const;
  /// The refusal for a request that will not wait, if the gate is closed.
  [[nodiscard]] Result<> check(Time now) const;

  [[nodiscard]] Result<> switch_by_hand(const SetGate& change, Time now);
  /// Someone is at the desktop, and the config says that work is to make way for them.
  [[nodiscard]] bool wants_gpu_back(Time now) const;
  /// The desktop's device. Empty if that cannot be found.
  [[nodiscard]] std::optional<DeviceSlot> desktop_device() const {
    const auto device = find_device();
    return device ? std::optional(*device) : std::nullopt;
  }
  /// If nothing but a lack of free memory keeps the gate closed: how much it lacks.
  [[nodiscard]] std::optional<Bytes> lacks_memory(Time now) const;

 private:
  struct OwnUse {
    Time seen;
    Bytes bytes = 0;
    /// If berth's jobs had load: the load of everything else.
    std::optional<double> others_load;
  };
  struct HeldSample {
    GateSample sample;
    Time taken;
  };

  [[nodiscard]] Result<DeviceSlot> find_device() const;
  [[nodiscard]] GateReport report_of_probe(Time now) const;
  void keep_probe_running(Time now);
  void take(const GateSample& sample, Time now);
  void observe(HeldSample held);

  EventLoop& loop_;
  const Config& config_;
  const DeviceTable& devices_;
  LeaseTable& leases_;
  Monitor& monitor_;
  WaitingRoom& room_;
  EventBus& events_;
  GateSwitch by_hand_;
  std::optional<TenancyGate> gate_;
  bool closed_ = false;
  /// The last sample, without berth's own use, and what it had to have free.
  GateSample last_sample_;
  double min_free_mib_ = 0;
  std::optional<DeviceSlot> device_;
  std::optional<ProbeProcess> probe_;
  std::set<ClientId> feeders_;
  std::string note_;
  /// Each waits for a reading that began after it: what a job has just allocated must be added back too.
  std::deque<HeldSample> held_;
  std::deque<OwnUse> own_use_;
};

}  // namespace berth
