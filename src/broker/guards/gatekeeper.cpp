#include "broker/guards/gatekeeper.hpp"

#include "base/text.hpp"
#include "broker/core.hpp"
#include "broker/events.hpp"
#include "broker/waiting/grants.hpp"
#include "os/local_time.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;
// A probe's figures may be this much older than its line, and so show a job that has since ended.
constexpr Duration kSampleAge = 2s;
constexpr size_t kMaxHeldSamples = 64;

void choose_probe(Core& core) {
  if (!core.readings.is_ready) return;
  const auto device = find_gate_device(core);
  core.gate.device = device ? std::optional(*device) : std::nullopt;
  if (!device) core.gate.note = "gate.device: " + device.error().message;
  if (!device || !core.gate.feeders.empty()) return core.gate.probe.reset();

  GateSettings settings = core.config.gate.settings;
  const Ledger& ledger = core.scheduler.ledgers()[*device];
  if (!core.config.gate.sets_min_free && ledger.has_been_read()) {
    settings.min_free_mib = GateSettings::default_min_free_mib(static_cast<double>(ledger.total()) / kMiB);
  }
  core.gate.rules->set_settings(settings);
  core.gate.min_free_mib = settings.min_free_mib;
  core.gate.probe = {core.config.gate.probe, settings.sample_interval, core.devices[*device].info.id};
}

void observe(Core& core, Gatekeeper::HeldSample held) {
  Bytes own_bytes = 0;
  std::optional<double> others_load;
  for (const Gatekeeper::OwnUse& own : core.gate.own_use) {
    own_bytes = std::max(own_bytes, own.bytes);
    others_load = std::max(others_load, own.others_load);
  }
  held.sample.free_mib += static_cast<double>(own_bytes) / kMiB;
  // Not a subtraction: a probe that counts only the 3D engine has left compute jobs out already.
  if (others_load) held.sample.util3d = std::min(held.sample.util3d, *others_load);
  core.gate.rules->observe(held.sample, held.taken);
  core.gate.last_sample = held.sample;
}

GateReport report_of_probe(const Core& core) {
  if (!core.gate.rules) return {.message = "the gate is off"};
  const GateStatus status = core.gate.rules->status(core.now);
  GateReport report{true, status.in_use, core.wall_clock_ms(status.since)};
  if (status.last_check) report.last_check_ms = core.wall_clock_ms(*status.last_check);
  report.probe_healthy = status.probe_healthy;
  if (status.in_use) {
    report.closed_by = to_string(status.closed_by);
    report.retry_after_s = std::chrono::ceil<std::chrono::seconds>(status.retry_after).count();
  }
  report.message = describe(status);
  if (!core.gate.note.empty()) report.note = core.gate.note;
  return report;
}

}  // namespace

Result<DeviceSlot> find_gate_device(const Core& core) {
  if (!core.config.gate.device.empty()) return core.devices.find(core.config.gate.device);
  return core.devices.find("0");
}

void follow_gate(Core& core) {
  core.readings.loads_of = core.config.gate.enabled ? core.gate.device : std::nullopt;
  if (!core.config.gate.enabled) {
    core.gate.rules.reset();
    core.gate.probe.reset();
    core.gate.held.clear();
  } else {
    if (!core.gate.rules) core.gate.rules.emplace(core.config.gate.settings, core.now);
    choose_probe(core);
  }
  while (!core.gate.held.empty() &&
         (!core.gate.device || has_looked_since(core, core.gate.held.front().taken, core.gate.device))) {
    observe(core, core.gate.held.front());
    core.gate.held.pop_front();
  }
  if (core.now >= core.gate.by_hand.until) core.gate.by_hand = {};
  const bool closed = core.gate.by_hand.mode == GateMode::automatic
                          ? core.gate.rules && core.gate.rules->status(core.now).in_use
                          : core.gate.by_hand.mode == GateMode::closed;
  if (std::exchange(core.gate.closed, closed) == closed) return;
  core.scheduler.set_gate_closed(closed);
  take_back_offers(core);
  publish(core, {.kind = EventKind::gate,
                 .message = gate_report(core).message,
                 .from = closed ? "open" : "closed",
                 .to = closed ? "closed" : "open"});
}

Time deadline_of_gate(const Core& core) {
  const Time silence = core.gate.rules && !core.gate.closed && core.gate.by_hand.mode == GateMode::automatic
                           ? core.gate.rules->silent_after().value_or(kNever)
                           : kNever;
  return std::min(silence, core.gate.by_hand.until);
}

Result<> switch_gate(Core& core, const SetGate& change) {
  const GateSwitch by_hand{change.mode, core.now, after(core.now, change.lasts)};
  return core.store.save_gate(by_hand).map([&] {
    core.gate.by_hand = by_hand;
    follow_gate(core);
  });
}

// A gate that is closed only because nothing is known yet, as after the broker's start, takes nothing back.
bool desktop_wants_gpu(const Core& core) {
  if (!core.gate.closed || !core.config.gate.preempts) return false;
  if (core.gate.by_hand.mode == GateMode::closed) return true;
  const GateSignal signal = core.gate.rules->status(core.now).closed_by;
  return signal != GateSignal::start_up && signal != GateSignal::silence;
}

std::optional<Bytes> gate_lacks_memory(const Core& core) {
  const bool is_for_memory = core.gate.closed && core.gate.by_hand.mode == GateMode::automatic &&
                             core.gate.rules->status(core.now).closed_by == GateSignal::low_memory;
  if (!is_for_memory || core.gate.last_sample.util3d > core.config.gate.settings.busy_3d_percent ||
      core.gate.last_sample.free_mib >= core.gate.min_free_mib)
    return std::nullopt;
  return static_cast<Bytes>((core.gate.min_free_mib - std::max(core.gate.last_sample.free_mib, 0.0)) * kMiB);
}

Result<> check_gate(const Core& core) {
  if (core.gate.by_hand.mode != GateMode::closed)
    return core.gate.rules && core.gate.by_hand.mode == GateMode::automatic ? core.gate.rules->check(core.now)
                                                                            : Result<>();
  const GateReport gate = gate_report(core);
  const std::chrono::seconds retry(gate.retry_after_s.value_or(0));
  return fail({ErrorCode::gpu_in_use,
               formatted("refused at admission: {}; retry in {}s", gate.message, retry.count()),
               Stage::admission, retry});
}

void on_gate_sample(Core& core, const GateSample& sample) {
  if (core.gate.held.size() == kMaxHeldSamples) {
    observe(core, core.gate.held.front());
    core.gate.held.pop_front();
  }
  core.gate.held.push_back({sample, core.now});
  core.readings.refresh_asked = core.now;
}

void note_own_use(Core& core, DeviceSlot slot, const Snapshot& snapshot) {
  if (!core.gate.rules || slot != core.gate.device) return;
  const Ledger& ledger = core.scheduler.ledgers()[slot];
  Gatekeeper::OwnUse own{core.now, less(ledger.used(), ledger.foreign()) + core.head_starts.total_on(slot)};
  double own_load = 0;
  double others_load = 0;
  for (const ProcessLoad& load : snapshot.loads.value_or(std::vector<ProcessLoad>())) {
    const auto holder = std::ranges::find(core.devices[slot].foreign, load.pid, &ForeignHolder::pid);
    const bool is_foreign =
        holder != core.devices[slot].foreign.end() && !(holder->claimable && ledger.untracked_credit() > 0);
    (is_foreign ? others_load : own_load) += load.percent;
  }
  if (own_load > 0) own.others_load = others_load;
  core.gate.own_use.push_back(own);
  const Time oldest_needed = (core.gate.held.empty() ? core.now : core.gate.held.front().taken) - kSampleAge;
  while (core.gate.own_use.size() > 1 && core.gate.own_use[1].seen < oldest_needed)
    core.gate.own_use.pop_front();
}

Result<FeedAccepted> start_feed(Core& core, ClientId client) {
  if (!core.config.gate.enabled)
    return fail(ErrorCode::invalid,
                "the gate is off; set enabled = true under [gate] in the broker's config");
  const auto device = find_gate_device(core);
  if (!device) return fail(device.error());
  core.gate.feeders.insert(client);
  core.gate.note.clear();
  return FeedAccepted{core.config.gate.settings.sample_interval, core.devices[*device].info.id};
}

void on_feed(Core& core, ClientId client, const Feed& feed) {
  if (!core.gate.rules || !core.gate.feeders.contains(client)) return;
  core.gate.note = printable(feed.note, 300);
  if (feed.sample) on_gate_sample(core, *feed.sample);
}

GateReport gate_report(const Core& core) {
  GateReport report = report_of_probe(core);
  if (core.gate.by_hand.mode == GateMode::automatic) return report;
  report.enabled = true;
  report.in_use = core.gate.by_hand.mode == GateMode::closed;
  report.since_ms = core.wall_clock_ms(core.gate.by_hand.since);
  report.closed_by = report.in_use ? std::optional("hand") : std::nullopt;
  const Duration left = core.gate.by_hand.until == kNever ? 60s : core.gate.by_hand.until - core.now;
  report.retry_after_s =
      report.in_use ? std::optional(std::chrono::ceil<std::chrono::seconds>(left).count()) : std::nullopt;
  report.message = formatted("the gate was {} by hand, until {}", report.in_use ? "closed" : "opened",
                             core.gate.by_hand.until == kNever
                                 ? "`berth gate auto`"
                                 : local_time_with_zone(core.wall_clock_ms(core.gate.by_hand.until)));
  return report;
}

}  // namespace berth
