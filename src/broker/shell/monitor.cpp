#include "broker/shell/monitor.hpp"

#include <ctime>

#include "broker/readings/readings.hpp"
#include "devices/pool.hpp"

namespace berth {
namespace {

// How often cards and drivers that failed are tried again.
constexpr Duration kDiscoveryRetry = std::chrono::seconds(2);
constexpr Duration kLongLinger = std::chrono::minutes(5);
constexpr Duration kShortLinger = std::chrono::seconds(1);

Duration time_used_by_thread() {
  timespec used{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  return std::chrono::seconds(used.tv_sec) + Duration(used.tv_nsec);
}

}  // namespace

Monitor::Monitor(EventLoop& loop, Core& core, const std::function<void()>& enter_core)
    : core_(core),
      sampler_(loop, {[=, this](Discovery found) {
                        enter_core();
                        adopt(std::move(found));
                      },
                      [=, this](DeviceSlot slot, const Result<Snapshot>& snapshot) {
                        enter_core();
                        on_snapshot(core_, slot, snapshot);
                      },
                      [=, this](const Fault& fault) {
                        enter_core();
                        on_driver_fault(core_, fault);
                      },
                      [=, this](const Error& error, bool is_first) {
                        enter_core();
                        on_wait_failure(core_, error, is_first);
                      }}),
      enter_core_(enter_core),
      mailbox_(loop.mailbox()) {}

void Monitor::look_at_host(HostRequest request) {
  if (!host_worker_) host_worker_.emplace();
  host_worker_->run([this, mailbox = mailbox_, reader = host_reader_, request = std::move(request)] {
    const Duration before = time_used_by_thread();
    std::optional<HostReading> reading;
    try {
      reading = reader->read(request);
    } catch (const CannotLook&) {
      // The next look tries again.
    }
    mailbox->post([this, reading = std::move(reading), cost = time_used_by_thread() - before] {
      enter_core_();
      on_host_look(core_, reading, cost);
    });
  });
}

void Monitor::find_devices_again() {
  core_.readings.is_ready = core_.knows_sizes = false;
  settings_changed_ = true;
}

void Monitor::adopt(Discovery found) {
  const std::vector<DeviceSlot> slots = on_discovery(core_, found);
  bool incomplete = found.gpu_problem.has_value();
  for (DeviceSlot slot = 0; slot < core_.devices.size(); ++slot) {
    if (core_.devices[slot].present || !core_.devices.is_listed(slot)) continue;
    sampler_.assign(slot, nullptr, found.gpu_problem ? found.gpu_problem->message : "it is no longer there");
  }
  for (size_t index = 0; index < slots.size(); ++index) {
    FoundDevice& device = found.devices[index];
    incomplete = incomplete || !device.reader;
    sampler_.assign(slots[index], std::move(device.reader), std::move(device.problem));
  }
  next_discovery_ = incomplete ? core_.now + kDiscoveryRetry : kNever;
  core_.readings.is_ready = !settings_changed_;
  has_ram_reader_ = false;
}

// Opening NVIDIA's driver can take seconds, so it is kept open for the next job. But an open driver keeps a
// laptop's card awake, stands in the way of the reset that a card out of service is about to get, and does
// not notice new MIG instances.
Duration Monitor::driver_linger() const {
  if (core_.config.driver_linger) return *core_.config.driver_linger;
  bool has_nvidia = false;
  for (DeviceSlot slot = 0; slot < core_.devices.size(); ++slot) {
    const DeviceInfo& info = core_.devices[slot].info;
    if (!core_.devices[slot].present || !is_nvidia(info.kind)) continue;
    if (info.can_suspend || info.is_mig() || core_.scheduler.ledgers()[slot].state() != DeviceState::open)
      return kShortLinger;
    has_nvidia = true;
  }
  return has_nvidia && !sampler_.is_wait_failing() ? kLongLinger : kShortLinger;
}

void Monitor::before_turn() {
  sampler_.expire(core_.now);
  core_.readings.has_heard_all = sampler_.has_heard_all(core_.now);
}

void Monitor::after_turn() {
  const Time now = core_.now;
  Readings& readings = core_.readings;
  const bool interested = readings.is_anyone_interested;
  if (interested) let_go_at_ = kNever;
  if (std::exchange(was_interested_, interested) && !interested) let_go_at_ = after(now, driver_linger());
  if (interested && !sampler_.is_discovering() && (!readings.is_ready || now >= next_discovery_)) {
    settings_changed_ = false;
    next_discovery_ = kNever;
    sampler_.discover(core_.config.devices);
  }
  if (interested) sampler_.listen(now);
  if (!interested) sampler_.stop_listening();
  for (auto& [slot, request] : std::exchange(core_.out.readings, {})) {
    if (slot == kRamSlot && !std::exchange(has_ram_reader_, true))
      sampler_.assign(slot, make_pool_reader(core_.config.ram_capacity, core_.config.devices.roots), {});
    sampler_.read(slot, std::move(request), now);
  }
  if (auto request = std::exchange(core_.out.host_look, {})) look_at_host(std::move(*request));
  if (now >= let_go_at_ && sampler_.can_let_go()) {
    sampler_.let_go();
    for (auto& [slot, looks] : readings.looks) looks.recovery_asked.reset();
    readings.is_ready = false;
    let_go_at_ = kNever;
  }
}

Time Monitor::next_deadline() const {
  const Time idle_deadline = sampler_.can_let_go() ? let_go_at_ : kNever;
  return std::min(sampler_.next_deadline(core_.now), was_interested_ ? next_discovery_ : idle_deadline);
}

}  // namespace berth
