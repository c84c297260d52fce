#pragma once

#include <deque>
#include <set>

#include "broker/host.hpp"
#include "broker/store.hpp"
#include "devices/reader.hpp"
#include "protocol/probe_process.hpp"

namespace berth {

struct Core;

/// The state of the tenancy gate. The broker takes berth's own jobs out of each sample of the probe, and
/// tells the scheduler whether the gate is closed.
struct Gatekeeper {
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

  GateSwitch by_hand;
  std::optional<TenancyGate> rules;
  bool closed = false;
  /// The last sample, without berth's own use, and what it had to have free.
  GateSample last_sample;
  double min_free_mib = 0;
  std::optional<DeviceSlot> device;
  /// The probe that the shell is to keep running.
  std::optional<ProbeProcess::Setup> probe;
  std::set<ClientId> feeders;
  std::string note;
  /// Each waits for a reading that began after it: what a job has just allocated must be added back too.
  std::deque<HeldSample> held;
  std::deque<OwnUse> own_use;
};

[[nodiscard]] Result<DeviceSlot> find_gate_device(const Core& core);
/// Before anything is granted.
void follow_gate(Core& core);
[[nodiscard]] Time deadline_of_gate(const Core& core);
[[nodiscard]] Result<> switch_gate(Core& core, const SetGate& change);
/// Someone is at the desktop, and the config says that work is to make way for them.
[[nodiscard]] bool desktop_wants_gpu(const Core& core);
/// If nothing but a lack of free memory keeps the gate closed: how much it lacks.
[[nodiscard]] std::optional<Bytes> gate_lacks_memory(const Core& core);
/// The refusal for a request that will not wait, if the gate is closed.
[[nodiscard]] Result<> check_gate(const Core& core);
void on_gate_sample(Core& core, const GateSample& sample);
void note_own_use(Core& core, DeviceSlot slot, const Snapshot& snapshot);
/// While any client feeds it, the broker's own probe is not run.
[[nodiscard]] Result<FeedAccepted> start_feed(Core& core, ClientId client);
void on_feed(Core& core, ClientId client, const Feed& feed);
[[nodiscard]] GateReport gate_report(const Core& core);

}  // namespace berth
