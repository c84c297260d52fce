#include "broker/views/status_view.hpp"

#include "base/text.hpp"
#include "broker/core.hpp"
#include "broker/guards/cap_watch.hpp"
#include "broker/guards/idle_watch.hpp"
#include "broker/guards/pressure_watch.hpp"
#include "broker/leases/holding.hpp"
#include "broker/views/elsewhere_view.hpp"
#include "broker/views/forecast.hpp"
#include "os/local_time.hpp"

namespace berth {
namespace {

using namespace std::chrono_literals;

std::optional<pid_t> known_pid(ProcessId process) {
  return process.pid == 0 ? std::nullopt : std::optional(process.pid);
}

LeaseState state_of(const Holding& holding) {
  if (holding.record.ending) return LeaseState::ending;
  if (holding.lingering || holding.finished) return LeaseState::lingering;
  if (holding.record.holder == Holder::manual) return LeaseState::reserved;
  if (holding.record.holder == Holder::process) return LeaseState::held;
  if (holding.client == 0 && holding.processes.sentinel != holding.record.keeper) return LeaseState::orphaned;
  return holding.record.keeper.pid == 0 ? LeaseState::starting : LeaseState::running;
}

LeaseStatus lease_status(const Holding& holding, const SubmittedWork& submitted, Time now) {
  const LeaseRecord& record = holding.record;
  LeaseStatus status{record.id, record.name, record.terms.uid};
  if (record.holder != Holder::manual)
    status.pid = known_pid(record.holder == Holder::job ? record.command : record.owner);
  for (const GrantedDevice& device : record.devices) status.devices.push_back(device.id);
  status.bytes = holding.record.bytes_on_each();
  status.job = job_number(record.extras);
  status.queue = queue_id(record.extras);
  status.group = record.extras.group_if_any();
  status.cap = cap_state_of(record, now);
  if (record.extras.max_bytes != 0) status.max_bytes = record.extras.max_bytes;
  status.yielded = record.findings.is_unloaded;
  status.cap_refusals = record.findings.cap_refusals;
  status.preemptible = record.terms.preemptible;
  status.is_preempted = record.is_preempted();
  status.peak_is_partial = record.findings.peak_is_partial && status.cap != CapState::on;
  status.load_percent = holding.load_percent();
  status.mean_cpus = holding.measured.mean_cpus;
  status.is_idle = record.findings.told_of_idle.has_value();
  status.is_overdue = record.findings.is_overdue;
  status.ram_bytes = record.ram_bytes;
  status.used_bytes = holding.used();
  if (status.used_bytes) status.peak_bytes = holding.measured.peak.value_or(0);
  if (record.ram_bytes > 0 && holding.ram.known) status.ram_used_bytes = holding.ram.observed;
  status.ram_peak_bytes = holding.measured.ram_peak;
  status.ram_overrun = holding.overruns_ram();
  status.overrun = holding.overrun() != nullptr || status.ram_overrun;
  if (status.used_bytes) status.pressure = holding.pressure ? holding.pressure->level() : Pressure::normal;
  status.starting_alone = record.terms.starts_alone;
  status.state = state_of(holding);
  status.parent = record.parent;
  status.exclusive = record.terms.exclusive;
  status.service = record.terms.service;
  status.age = now - record.started;
  const Time ends = std::min(holding.expires(), record.time_limit_ends());
  if (ends != kNever) status.remaining = ends - now;
  if (const Time end = expected_end(holding, submitted, now); end != kNever) status.ends_in = end - now;
  return status;
}

void add_opening(DeviceStatus& device, Opening opening) {
  // Maintenance is a booking to the scheduler.
  if (device.state == DeviceState::drained) opening = {0, WaitReason::drained};
  device.available_bytes = opening.bytes;
  device.kept_bytes =
      less(device.capacity_bytes.value_or(0),
           device.charged_bytes.value_or(0) + device.foreign_bytes.value_or(0) + opening.bytes);
  device.kept_reason = opening.reason;
  device.kept_by = opening.behind;
}

void note_who_is_kept_for(const Core& core, Status& status) {
  const Scheduler& scheduler = core.scheduler;
  for (const LeaseId waiter : scheduler.protectors(core.now)) {
    if (!scheduler.is_waiting(waiter)) continue;
    // With neither a claim nor a protection, it is first under strict order. Otherwise it only goes ahead of
    // its own user's work, and keeps nothing from others.
    DeviceSet kept = core.config.scheduler.max_overtakes == 0 ? scheduler.usable_by(waiter) : DeviceSet();
    const auto protection = std::ranges::find(scheduler.protections(), waiter, &Protection::request);
    if (protection != scheduler.protections().end()) kept = protection->devices;
    if (const PlacedLease* claim = scheduler.lease(waiter)) {
      kept.reset();
      for (const Hold& hold : claim->holds) kept.set(hold.device);
    }
    for (DeviceSlot slot = 0; slot < core.devices.size(); ++slot) {
      const auto shown = std::ranges::find(status.devices, core.devices[slot].info.id, &DeviceStatus::id);
      if (kept[slot] && shown != status.devices.end() && shown->kept_for == 0) shown->kept_for = waiter;
    }
  }
}

void add_waiters(Core& core, Status& status, size_t max_waiting) {
  HolderTexts texts;
  status.waiting_count = core.room.tickets.size();
  const std::vector<LeaseId> order = order_of_service(core, max_waiting);
  const std::map<LeaseId, Time> starts =
      forecast_starts(core.leases, core.room, core.submitted, order, core.now);
  if (order.size() == core.room.tickets.size() + count_waiters_elsewhere(core)) note_places(core, order);
  const bool is_in_order = starts_in_order(core);
  for (const LeaseId id : order) {
    if (is_elsewhere(id)) {
      status.waiting.push_back(waiter_elsewhere(core, id));
      status.waiting.back().place = static_cast<std::uint32_t>(status.waiting.size());
      continue;
    }
    const Ticket& ticket = core.room.tickets.at(id);
    const Acquire& asked = ticket.request;
    Waiting why = explain_wait(core, ticket, texts);
    Waiting counted{.place = static_cast<std::uint32_t>(status.waiting.size() + 1),
                    .place_is_firm = is_in_order};
    if (asked.extras.job == 0) add_backlogs(core, ticket, counted);
    status.waiting.push_back({id, asked.name, asked.terms.uid, known_pid(ticket.owner), why.wanted_bytes,
                              asked.gpus, asked.priority, asked.parent, why.reason, std::move(why.detail),
                              ticket.waited(core.now), job_number(asked.extras), asked.ram_bytes,
                              queue_id(asked.extras), asked.terms.preemptible});
    WaiterStatus& shown = status.waiting.back();
    shown.place = counted.place;
    shown.group = asked.extras.group_if_any();
    shown.place_is_firm = counted.place_is_firm;
    shown.starts_in = time_until_start(starts, why, core.now);
    if (shown.starts_in != kForever && expected_length(asked, core.submitted) != kForever)
      shown.ends_in = shown.starts_in + expected_length(asked, core.submitted);
  }
}

std::vector<std::string> notices_for_status(Core& core) {
  std::vector<std::string> notices = standing_notices(core);
  if (!core.readings.is_ready) notices.emplace_back("the GPU driver has not answered yet");
  if (core.devices.gpu_problem()) notices.push_back(core.devices.gpu_problem()->message);
  std::ranges::move(warn_of_delays(core), std::back_inserter(notices));
  std::ranges::move(board_notices(core), std::back_inserter(notices));
  if (core.damage_notice) notices.push_back(*core.damage_notice);
  if (!core.store_problem.empty()) notices.push_back(core.store_problem);
  // Not the line itself, which may hold a secret: the status is shown to everyone, and over HTTP.
  if (const auto& problem = core.config_problem) {
    notices.push_back(
        formatted("new requests are refused: the config has an error ({}); `berth doctor` shows it",
                  problem->message.substr(0, problem->message.find(": "))));
  }
  return notices;
}

}  // namespace

BrokerStatus about_broker(const Core& core) {
  const BrokerIdentity& self = core.self;
  return {self.process.pid,  self.uid,          BERTH_VERSION,
          self.paths.socket, self.paths.config, core.wall_clock_ms(self.started)};
}

DeviceStatus device_status(const Core& core, DeviceSlot slot) {
  const Device& device = core.devices[slot];
  const Ledger& ledger = core.scheduler.ledgers()[slot];
  DeviceStatus status{device.info.id, device.info.index, device.info.name, device.info.kind, ledger.state()};
  // Memory that is only kept for a waiter is still its old holder's.
  Bytes claimed = 0;
  for (const Ledger::Account& account : ledger.accounts()) claimed += account.is_claim ? account.reserved : 0;
  status.reserved_bytes = ledger.reserved() - claimed;
  if (ledger.has_been_read()) {
    status.total_bytes = ledger.total();
    status.capacity_bytes = ledger.capacity();
  }
  status.problem = ledger.health().fence;
  status.drained_by = drained_by(core, slot);
  if (const BookingRecord* maintenance = maintenance_of(core, slot);
      maintenance != nullptr && status.state == DeviceState::open) {
    status.state = DeviceState::drained;
    status.drained_by = maintenance->uid;
    status.problem = formatted("{}, until {}", maintenance->name, local_time_with_zone(maintenance->ends_ms));
  }
  if (!device.problem.empty()) {
    status.problem = status.problem.value_or(device.problem);
    return status;
  }
  status.charged_bytes = ledger.charged() - claimed;
  status.used_bytes = ledger.used();
  status.foreign_bytes = ledger.foreign();
  status.compute_mode = ledger.compute_mode();
  status.pressure = pressure_on(core, slot);
  status.foreign = device.foreign;
  status.load_percent = device.load_percent;
  return status;
}

Status status_of(Core& core, const GetStatus& question, Uid asker) {
  const size_t max_waiting = question.max_waiting.value_or(UINT32_MAX);
  const auto device_for_asker = [&](DeviceSlot slot) {
    DeviceStatus device = device_status(core, slot);
    if (device.charged_bytes) add_opening(device, core.scheduler.opening_on(slot, asker, core.now));
    return device;
  };
  Status status;
  for (DeviceSlot slot = 0; slot < core.devices.size(); ++slot) {
    if (slot != kRamSlot && core.devices.is_listed(slot)) status.devices.push_back(device_for_asker(slot));
  }
  if (core.devices.is_listed(kRamSlot)) status.ram = device_for_asker(kRamSlot);
  std::ranges::stable_sort(status.devices, {}, &DeviceStatus::index);
  for (const auto& [id, holding] : core.leases.all()) {
    status.leases.push_back(lease_status(holding, core.submitted, core.now));
    status.leases.back().idle_for = idle_for(core, holding);
  }
  status.reclaimed.assign(core.leases.reclaimed().begin(), core.leases.reclaimed().end());
  status.servers = server_statuses(core);
  status.gate = gate_report(core);
  status.backlog = core.submitted.backlog_by_user();
  status.submitted = core.submitted.rows(10 * max_waiting);
  if (question.with_ended) status.ended = core.submitted.ended_rows();
  note_who_is_kept_for(core, status);
  for (const BookingRecord& booking : core.bookings.records) {
    BookingStatus& shown = status.bookings.emplace_back(BookingStatus{booking.id,
                                                                      booking.name,
                                                                      booking.uid,
                                                                      {},
                                                                      booking.devices[0].bytes,
                                                                      booking.starts_ms,
                                                                      booking.ends_ms,
                                                                      booking.exclusive,
                                                                      booking.is_maintenance});
    for (const GrantedDevice& device : booking.devices) shown.devices.push_back(device.id);
  }
  add_waiters(core, status, max_waiting);
  add_work_elsewhere(core, status, max_waiting);
  status.counters = core.counters.counters();
  status.pressure_warning = core.config.pressure.warning();
  status.pressure_critical = core.config.pressure.critical();
  status.broker = about_broker(core);
  status.notices = notices_for_status(core);
  status.config_ok = !core.config_problem;
  status.driver_ok = core.readings.is_ready && !core.devices.gpu_problem();
  return status;
}

}  // namespace berth
