// A controller's devices, and what happens to grants once they are held.
#include "api/controller/state.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace berth::controller_detail {
namespace {

Result<> check_settings(const ControllerSettings& settings) {
  if (settings.devices.empty() || settings.devices.size() > kMaxDevices) {
    return fail(ErrorCode::invalid, "a controller cannot have {} devices; give it 1 to {}",
                settings.devices.size(), kMaxDevices);
  }
  for (const DeviceBudget& device : settings.devices) {
    if (device.id.empty() || std::ranges::count(settings.devices, device.id, &DeviceBudget::id) > 1) {
      return fail(ErrorCode::invalid, "the device id {} is empty or repeated; give each device its own",
                  quote(device.id));
    }
    if (device.capacity_bytes == 0 || device.capacity_bytes > kMaxBytes) {
      return fail(ErrorCode::invalid, "{} cannot have a capacity of {} bytes; give it 1 byte to {}",
                  quote(device.id), device.capacity_bytes, format_bytes(kMaxBytes));
    }
  }
  return {};
}

}  // namespace

Failure controller_closed() {
  return fail(ErrorCode::closed, "the controller is closed, and admits nothing more; make a new one");
}

Fault doubt(std::string_view reason, std::vector<std::string> devices) {
  return {.kind = Fault::Kind::other, .devices = std::move(devices), .detail = std::string(reason)};
}

Result<std::shared_ptr<State>> State::make(ControllerSettings settings) {
  if (auto valid = check_settings(settings); !valid) return fail(valid.error());
  std::erase(settings.observers, nullptr);
  auto state = std::make_shared<State>(std::move(settings));
  if (state->settings_.observers.empty()) return state;
  const Section section(*state);
  if (auto started = state->start_courier(); !started) return fail(started.error());
  return state;
}

State::State(ControllerSettings settings)
    : settings_(std::move(settings)), scheduler_({.max_overtakes = settings_.max_overtakes}) {
  for (const DeviceBudget& device : settings_.devices) {
    scheduler_.add_device(Ledger::fixed(device.id, device.capacity_bytes, device.slots));
    capabilities_.push_back({device.vendor, device.model, device.compute_capability, device.labels});
  }
}

Result<DeviceSlot> State::find_device(std::string_view id) const {
  const auto found = std::ranges::find(settings_.devices, id, &DeviceBudget::id);
  if (found != settings_.devices.end()) return static_cast<DeviceSlot>(found - settings_.devices.begin());
  std::vector<std::string> known;
  known.reserve(settings_.devices.size());
  for (const DeviceBudget& device : settings_.devices) known.push_back(device.id);
  return fail(ErrorCode::no_device, "the controller has no device {}; use one of {}", quote(id),
              join(known, ", "));
}

void State::wake(std::unique_lock<std::mutex>& lock) {
  has_wakes_ = false;
  const bool courier_is_due = std::exchange(courier_is_due_, false);
  const std::vector<WaiterPtr> waiters = std::exchange(to_wake_, {});
  lock.unlock();
  for (const WaiterPtr& waiter : waiters) waiter->decided.notify_one();
  if (courier_is_due) courier_signal_.notify_one();
}

DeviceUse State::use_of(DeviceSlot device) const {
  const Ledger& ledger = scheduler_.ledgers()[device];
  return {ledger.name(),   ledger.capacity(), ledger.reserved(),
          ledger.frozen(), ledger.max_jobs(), static_cast<std::uint32_t>(ledger.jobs()),
          ledger.health()};
}

void State::announce(LedgerChange::Kind kind, DeviceSlot device, LeaseId id) {
  if (settings_.observers.empty() || shut_down_) return;
  deliveries_.emplace_back(LedgerChange{kind, id, use_of(device)});
  wake_courier();
}

void State::give_back(const Ticket& ticket) {
  scheduler_.release(ticket.request, kStill);
  announce(LedgerChange::Kind::released, ticket.device, ticket.request);
  if (!ticket.frozen) note_task_end();
}

void State::note_task_end() {
  if (--running_ == 0 && drainers_ > 0) idle_.notify_all();
}

void State::release(const Ticket& ticket) {
  const Section section(*this);
  give_back(ticket);
  if (!waiters_.empty()) schedule();
}

void State::freeze(const Ticket& ticket, Bytes resident) {
  const Section section(*this);
  scheduler_.freeze(ticket.request, resident, kStill);
  announce(LedgerChange::Kind::frozen, ticket.device, ticket.request);
  if (!ticket.frozen) note_task_end();
  schedule();
}

void State::fence(const Fault& fault) {
  for (DeviceSlot device = 0; device < settings_.devices.size(); ++device) {
    DeviceHealth health = scheduler_.ledgers()[device].health();
    if (!health.report(fault, device_id(device))) continue;
    scheduler_.set_health(device, std::move(health));
    announce(LedgerChange::Kind::closed, device, 0);
  }
}

Result<> State::report(const Fault& fault) {
  for (const std::string& id : fault.devices) {
    if (auto device = find_device(id); !device) return fail(device.error());
  }
  const Section section(*this);
  fence(fault);
  schedule();
  return {};
}

Result<> State::reopen(std::string_view device_id) {
  const auto device = find_device(device_id);
  if (!device) return fail(device.error());
  const Section section(*this);
  if (scheduler_.ledgers()[*device].state() == DeviceState::open) return {};
  scheduler_.set_health(*device, {});
  announce(LedgerChange::Kind::reopened, *device, 0);
  schedule();
  return {};
}

void State::close() {
  closed_ = true;
  const Section section(*this);
  for (const LeaseId id : scheduler_.order_of_service()) withdraw(id, controller_closed());
}

// With nothing running, a waiter either starts or can never fit, so there is none.
Result<> State::drain(Time deadline) {
  Section section(*this);
  ++drainers_;
  const bool is_idle = section.wait(idle_, deadline, [&] { return running_ == 0; });
  --drainers_;
  if (is_idle) return {};
  return fail(ErrorCode::timed_out,
              "the deadline came with tasks running ({}) or waiting ({}); release or freeze their grants, or "
              "wait longer",
              running_, waiters_.size());
}

ControllerSnapshot State::snapshot() {
  const Section section(*this);
  ControllerSnapshot snapshot{waiters_.size(), peak_waiting_, requests_, submissions_,
                              admissions_,     closed_,       {}};
  for (DeviceSlot device = 0; device < settings_.devices.size(); ++device)
    snapshot.devices.push_back(use_of(device));
  return snapshot;
}

}  // namespace berth::controller_detail
