#include "broker/turn.hpp"

#include "broker/board/own_entry.hpp"
#include "broker/core.hpp"
#include "broker/guards/idle_watch.hpp"
#include "broker/handlers/admissions.hpp"
#include "broker/handlers/growth_handler.hpp"
#include "broker/handlers/guard_handler.hpp"
#include "broker/handlers/lease_handler.hpp"
#include "broker/handlers/lengthening.hpp"
#include "broker/leases/ending.hpp"
#include "broker/leases/findings.hpp"
#include "broker/leases/growth.hpp"
#include "broker/leases/liveness.hpp"
#include "broker/views/status_view.hpp"
#include "broker/waiting/answers.hpp"
#include "broker/waiting/grants.hpp"
#include "broker/waiting/start_watch.hpp"
#include "broker/waiting/unloaded_servers.hpp"
#include "codec/codec.hpp"

namespace berth {
namespace {

// A tick this late means that the broker was stopped. Its fault events are then given time to come first.
constexpr Duration kPause = std::chrono::milliseconds(100);
constexpr Duration kPauseSettles = std::chrono::milliseconds(30);

// The shell answers the questions about the history, since only its thread can read that.
Result<> handle(Core& /*core*/, const Client& /*client*/,
                const OneOf<GetHistory, GetUsageSums, GetDay> auto& /*question*/) {
  return fail(ErrorCode::unavailable, "this broker keeps no history");
}

void note_the_day(Core& core) {
  const GateReport report = gate_report(core);
  for (DeviceSlot slot = 0; slot < core.devices.size(); ++slot) {
    // A device that has yet to be read is not unreachable.
    const Ledger& ledger = core.scheduler.ledgers()[slot];
    if (slot != kRamSlot && core.devices.is_listed(slot) && (ledger.has_been_read() || ledger.has_failed()))
      core.day.note(device_status(core, slot), report, core.wall_clock_ms(core.now));
  }
}

// Once in each sample_interval, while anyone is interested.
void on_tick(Core& core) {
  pause_stopped_protectors(core);
  report_new_reasons(core);
  check_starts(core);
  check_holding_processes(core);
  if (!core.room.tickets.empty()) check_stopped_holders(core);
  for (auto& [id, holding] : core.leases.all()) {
    follow_idleness(core, holding);
    report_if_overdue(core, holding);
  }
  note_the_day(core);
  store_findings(core);
  tell_of_delays(core);
  update_offers(core);
  refuse_hopeless_reloads(core);
  tidy_growth(core.leases);
  refit_to_leftovers(core);
  end_abandoned_servers(core);
  follow_endings(core);
}

void tick_and_read(Core& core) {
  Readings& readings = core.readings;
  const bool is_interested = is_anyone_interested(core);
  const bool is_tick = is_interested && core.now >= readings.next_tick;
  if (is_tick || is_interested != readings.is_anyone_interested)
    readings.next_tick = is_interested ? core.now + core.config.sample_interval : kNever;
  readings.is_anyone_interested = is_interested;
  if (is_tick) on_tick(core);
  begin_readings(core, is_tick);
  if (is_tick || (core.scheduler.has_paced_waiter() && !core.scheduler.appetites().spare_ram(core.now)))
    begin_host_look(core);
}

}  // namespace

void on_message(Core& core, const Client& client, ClientMessage message) {
  core.clients.insert(client.id);
  const auto* request = std::get_if<Acquire>(&message);
  const Token token = request == nullptr ? 0 : request->token;
  auto handled = std::visit([&](auto& content) { return handle(core, client, content); }, message);
  if (handled) return;
  if (request != nullptr) return refuse_request(core, client.id, token, std::move(handled.error()));
  core.out.send(client.id, Refused{0, std::move(handled.error())});
}

void on_client_closed(Core& core, ClientId client) {
  dismiss_waiters_of(core, client);
  core.leases.on_client_closed(client, core.now);
  core.submitted.on_client_closed(client);
  if (core.served.reports.erase(client) > 0) update_offers(core);
  core.clients.erase(client);
  core.watchers.erase(client);
  core.gate.feeders.erase(client);
  std::erase_if(core.recovery.deferred, [&](const auto& entry) { return entry.first.id == client; });
}

void on_process_ended(Core& core, ProcessId process) { core.leases.on_process_ended(process); }

void set_config(Core& core, Config config) {
  core.config = std::move(config);
  core.scheduler.set_policy(core.config.scheduler);
  core.scheduler.set_quotas(core.config.quotas);
  core.devices.apply_config();
}

void decide(Core& core) {
  Readings& readings = core.readings;
  follow_holders(core);
  if (readings.is_anyone_interested && core.now > readings.next_tick + kPause)
    readings.pause_settles = core.now + kPauseSettles;
  const bool recovered = is_recovered(core);
  if (recovered) {
    for (auto& [client, request] : std::exchange(core.recovery.deferred, {}))
      on_message(core, client, std::move(request));
  }
  follow_gate(core);
  follow_unloadings(core);
  make_way_for_desktop(core);
  // The others are looked at on each tick, and for each new request, which may not be willing to wait.
  follow_board(core,
               core.now >= readings.next_tick || !core.room.unmatched.empty() || !core.questions.empty());
  follow_bookings(core);
  review_departures(core);
  const bool can_match = recovered && !core.is_stopping && readings.is_ready;
  if (can_match) hold_devices_for_unknown_jobs(core);
  if (can_match) match_devices(core);
  // Nothing is granted until any fault has been reported from while the broker was idle, paused or deaf.
  const bool knows_health =
      core.now >= readings.pause_settles && readings.has_heard_all && !readings.wait_began_to_fail;
  lapse_offers(core);
  end_hesitations(core);
  core.has_news = false;
  core.was_scheduled = can_match && knows_health && knows_board(core);
  if (core.was_scheduled) {
    run_scheduler(core, 0);
    for (const LeaseId parent : core.leases.divided()) run_scheduler(core, parent);
  }
  order_servers(core);
  tick_and_read(core);
  prepare_entry(core);
}

void conclude_turn(Core& core) {
  on_exchange_done(core);
  answer_waiters(core, core.was_scheduled);
  record_and_announce(core);
  answer_questions(core);
}

bool is_anyone_interested(const Core& core) {
  return !core.leases.all().empty() || !core.room.tickets.empty() || !core.questions.empty() ||
         !core.watchers.empty() || core.config.gate.enabled ||
         (core.recovery.store_was_lost && !core.recovery.awaited.empty());
}

Time next_deadline(const Core& core) {
  const Readings& readings = core.readings;
  if (core.has_news) return core.now;
  return std::min({core.leases.next_deadline(), core.recovery.next_check, readings.next_tick,
                   readings.look_again, core.now < readings.pause_settles ? readings.pause_settles : kNever,
                   core.scheduler.next_deadline(core.now), deadline_of_gate(core), deadline_of_waiters(core),
                   deadline_of_offers(core), deadline_of_hesitations(core), deadline_of_bookings(core),
                   deadline_of_questions(core), deadline_of_board(core)});
}

}  // namespace berth
