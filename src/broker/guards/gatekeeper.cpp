#include "broker/guards/gatekeeper.hpp"

#include "base/text.hpp"
#include "os/clock.hpp"
#include "os/local_time.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

// A probe's figures may be this much older than its line, and so show a job that has since ended.
constexpr Duration kSampleAge = 2s;
constexpr size_t kMaxHeldSamples = 64;

}  // namespace

Result<DeviceSlot> Gatekeeper::find_device() const {
  if (!config_.gate.device.empty()) return devices_.find(config_.gate.device);
  return devices_.find("0");
}

void Gatekeeper::keep_probe_running(Time now) {
  if (!monitor_.is_ready()) return;
  const auto device = find_device();
  device_ = device ? std::optional(*device) : std::nullopt;
  if (!device) note_ = "gate.device: " + device.error().message;
  if (!device || !feeders_.empty()) return probe_.reset();

  GateSettings settings = config_.gate.settings;
  const Ledger& ledger = leases_.scheduler_for(0).ledgers()[*device];
  if (!config_.gate.sets_min_free && ledger.has_been_read()) {
    settings.min_free_mib = GateSettings::default_min_free_mib(static_cast<double>(ledger.total()) / kMiB);
  }
  gate_->set_settings(settings);
  min_free_mib_ = settings.min_free_mib;
  ProbeProcess::Setup setup{config_.gate.probe, settings.sample_interval, devices_[*device].info.id};
  if (!probe_ || probe_->setup() != setup) {
    probe_.emplace(loop_, std::move(setup),
                   [this](const GateSample& sample) { take(sample, monotonic_now()); });
  }
  probe_->advance(now);
  note_ = probe_->note();
}

void Gatekeeper::advance(Time now) {
  monitor_.ask_for_loads(config_.gate.enabled ? device_ : std::nullopt);
  if (!config_.gate.enabled) {
    gate_.reset();
    probe_.reset();
    held_.clear();
  } else {
    if (!gate_) gate_.emplace(config_.gate.settings, now);
    keep_probe_running(now);
  }
  while (!held_.empty() && (!device_ || monitor_.has_looked_since(held_.front().taken, device_))) {
    observe(held_.front());
    held_.pop_front();
  }
  if (now >= by_hand_.until) by_hand_ = {};
  const bool closed = by_hand_.mode == GateMode::automatic ? gate_ && gate_->status(now).in_use
                                                           : by_hand_.mode == GateMode::closed;
  if (std::exchange(closed_, closed) == closed) return;
  leases_.scheduler_for(0).set_gate_closed(closed);
  room_.take_back_offers();
  events_.publish({.kind = EventKind::gate,
                   .message = report(now).message,
                   .from = closed ? "open" : "closed",
                   .to = closed ? "closed" : "open"});
}

Time Gatekeeper::next_deadline() const {
  const Time silence = gate_ && !closed_ && by_hand_.mode == GateMode::automatic
                           ? gate_->silent_after().value_or(kNever)
                           : kNever;
  return std::min(
      {silence, by_hand_.until, probe_ && monitor_.is_ready() ? probe_->next_deadline() : kNever});
}

Result<> Gatekeeper::switch_by_hand(const SetGate& change, Time now) {
  const GateSwitch by_hand{change.mode, now, after(now, change.lasts)};
  return leases_.store().save_gate(by_hand).map([&] {
    by_hand_ = by_hand;
    advance(now);
  });
}

// A gate that is closed only because nothing is known yet, as after the broker's start, takes nothing back.
bool Gatekeeper::wants_gpu_back(Time now) const {
  if (!closed_ || !config_.gate.preempts) return false;
  if (by_hand_.mode == GateMode::closed) return true;
  const GateSignal signal = gate_->status(now).closed_by;
  return signal != GateSignal::start_up && signal != GateSignal::silence;
}

std::optional<Bytes> Gatekeeper::lacks_memory(Time now) const {
  const bool is_for_memory = closed_ && by_hand_.mode == GateMode::automatic &&
                             gate_->status(now).closed_by == GateSignal::low_memory;
  if (!is_for_memory || last_sample_.util3d > config_.gate.settings.busy_3d_percent ||
      last_sample_.free_mib >= min_free_mib_)
    return std::nullopt;
  return static_cast<Bytes>((min_free_mib_ - std::max(last_sample_.free_mib, 0.0)) * kMiB);
}

Result<> Gatekeeper::check(Time now) const {
  if (by_hand_.mode != GateMode::closed)
    return gate_ && by_hand_.mode == GateMode::automatic ? gate_->check(now) : Result<>();
  const GateReport gate = report(now);
  const std::chrono::seconds retry(gate.retry_after_s.value_or(0));
  return fail({ErrorCode::gpu_in_use,
               formatted("refused at admission: {}; retry in {}s", gate.message, retry.count()),
               Stage::admission, retry});
}

void Gatekeeper::take(const GateSample& sample, Time now) {
  if (held_.size() == kMaxHeldSamples) {
    observe(held_.front());
    held_.pop_front();
  }
  held_.push_back({sample, now});
  monitor_.refresh(now);
}

void Gatekeeper::on_reading(DeviceSlot slot, const Snapshot& snapshot, Time now) {
  if (!gate_ || slot != device_) return;
  const Ledger& ledger = leases_.scheduler_for(0).ledgers()[slot];
  OwnUse own{now, less(ledger.used(), ledger.foreign()) + room_.head_starts_on(slot)};
  double own_load = 0;
  double others_load = 0;
  for (const ProcessLoad& load : snapshot.loads.value_or(std::vector<ProcessLoad>())) {
    const auto holder = std::ranges::find(devices_[slot].foreign, load.pid, &ForeignHolder::pid);
    const bool is_foreign =
        holder != devices_[slot].foreign.end() && !(holder->claimable && ledger.untracked_credit() > 0);
    (is_foreign ? others_load : own_load) += load.percent;
  }
  if (own_load > 0) own.others_load = others_load;
  own_use_.push_back(own);
  const Time oldest_needed = (held_.empty() ? now : held_.front().taken) - kSampleAge;
  while (own_use_.size() > 1 && own_use_[1].seen < oldest_needed) own_use_.pop_front();
}

void Gatekeeper::observe(HeldSample held) {
  Bytes own_bytes = 0;
  std::optional<double> others_load;
  for (const OwnUse& own : own_use_) {
    own_bytes = std::max(own_bytes, own.bytes);
    others_load = std::max(others_load, own.others_load);
  }
  held.sample.free_mib += static_cast<double>(own_bytes) / kMiB;
  // Not a subtraction: a probe that counts only the 3D engine has left compute jobs out already.
  if (others_load) held.sample.util3d = std::min(held.sample.util3d, *others_load);
  gate_->observe(held.sample, held.taken);
  last_sample_ = held.sample;
}

Result<FeedAccepted> Gatekeeper::start_feed(ClientId client) {
  if (!config_.gate.enabled)
    return fail(ErrorCode::invalid,
                "the gate is off; set enabled = true under [gate] in the broker's config");
  const auto device = find_device();
  if (!device) return fail(device.error());
  feeders_.insert(client);
  note_.clear();
  return FeedAccepted{config_.gate.settings.sample_interval, devices_[*device].info.id};
}

void Gatekeeper::on_feed(ClientId client, const Feed& feed, Time now) {
  if (!gate_ || !feeders_.contains(client)) return;
  note_ = printable(feed.note, 300);
  if (feed.sample) take(*feed.sample, now);
}

GateReport Gatekeeper::report(Time now) const {
  GateReport report = report_of_probe(now);
  if (by_hand_.mode == GateMode::automatic) return report;
  report.enabled = true;
  report.in_use = by_hand_.mode == GateMode::closed;
  report.since_ms = wall_clock_ms(by_hand_.since);
  report.closed_by = report.in_use ? std::optional("hand") : std::nullopt;
  const Duration left = by_hand_.until == kNever ? 60s : by_hand_.until - now;
  report.retry_after_s =
      report.in_use ? std::optional(std::chrono::ceil<std::chrono::seconds>(left).count()) : std::nullopt;
  report.message = formatted(
      "the gate was {} by hand, until {}", report.in_use ? "closed" : "opened",
      by_hand_.until == kNever ? "`berth gate auto`" : local_time_with_zone(wall_clock_ms(by_hand_.until)));
  return report;
}

GateReport Gatekeeper::report_of_probe(Time now) const {
  if (!gate_) return {.message = "the gate is off"};
  const GateStatus status = gate_->status(now);
  GateReport report{true, status.in_use, wall_clock_ms(status.since)};
  if (status.last_check) report.last_check_ms = wall_clock_ms(*status.last_check);
  report.probe_healthy = status.probe_healthy;
  if (status.in_use) {
    report.closed_by = to_string(status.closed_by);
    report.retry_after_s = std::chrono::ceil<std::chrono::seconds>(status.retry_after).count();
  }
  report.message = describe(status);
  if (!note_.empty()) report.note = note_;
  return report;
}

}  // namespace berth
